#include "core/bounds.h"
#include "core/change_log.h"
#include "tests/unit/allocation.h"
#include "tests/unit/unit.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

enum { HERE = 1, THERE = 2, NOW = 100000 };

static struct change_log notices;

static struct told {
	size_t count, fails_at;
	struct change first, last;
	char keys[64]; /* the start of them all, with "*" for none */
} told;

static int setup(void **state)
{
	change_log_init(&notices, HERE, 0);
	return 0;
}

static int teardown(void **state)
{
	allocations_succeed();
	change_log_clear(&notices);
	return allocations.live == 0 ? 0 : -1;
}

static int tell(void *context, const struct change *change, const char *key)
{
	if (++told.count == told.fails_at)
		return -ENOMEM;
	if (told.count == 1)
		told.first = *change;
	told.last = *change;
	size_t used = strlen(told.keys);
	(void)snprintf(told.keys + used, sizeof told.keys - used, "%s", key ? key : "*");
	return 0;
}

static const char *read_from(uint64_t *cursor)
{
	told = (struct told){ 0 };
	assert_int_equal(change_log_read(&notices, cursor, NOW, tell, NULL), 0);
	return told.keys;
}

static void change_file(const char *key)
{
	change_log_add_own(&notices, CHANGE_FILE, key, NOW);
}

static bool learn(uint64_t origin, uint64_t serial, uint64_t *cursor)
{
	return change_log_add(&notices, &(struct change){ CHANGE_FILE, origin, serial, 0 }, "x", cursor, NOW);
}

static void a_reader_is_told_each_file_once_and_again_if_it_changes(void **state)
{
	uint64_t cursor = 0;
	change_file("a");
	change_file("b");
	change_file("a");
	assert_string_equal(read_from(&cursor), "ba");
	assert_string_equal(read_from(&cursor), "");
	change_file("b");
	assert_string_equal(read_from(&cursor), "b");
}

static void a_notice_that_comes_round_again_stops(void **state)
{
	uint64_t sender = 0, other = 0;
	assert_true(learn(THERE, 5, &sender));
	assert_string_equal(read_from(&sender), "");
	assert_string_equal(read_from(&other), "x");
	assert_false(learn(THERE, 5, &other));
	assert_false(learn(THERE, 4, &other));
	assert_false(learn(HERE, 9, &other));
	assert_string_equal(read_from(&sender), "");
	assert_true(learn(THERE, 6, &other));
	assert_string_equal(read_from(&sender), "x");
}

static void only_a_reader_that_is_far_behind_is_told_everything(void **state)
{
	uint64_t keeping_up = 0, behind = 0;
	for (int i = 0; i < 2 * LIMIT_CHANGES; i++) {
		char key[16];
		(void)snprintf(key, sizeof key, "%d", i);
		change_file(key);
		assert_string_equal(read_from(&keeping_up), key);
	}
	assert_int_equal(notices.count, LIMIT_CHANGES);
	read_from(&behind);
	assert_int_equal(told.first.kind, CHANGE_EVERYTHING);
	assert_int_equal(told.first.serial + told.count - 1, told.last.serial);
}

static void a_reader_that_is_far_behind_still_hears_of_names(void **state)
{
	change_log_add_own(&notices, CHANGE_TREE, "tree", NOW);
	for (int i = 0; i < LIMIT_CHANGES - 1; i++) {
		char key[16];
		(void)snprintf(key, sizeof key, "%d", i);
		change_file(key);
	}
	assert_memory_equal(read_from(&(uint64_t){ 0 }), "*tree", 5);
}

static void long_keys_are_bounded_too(void **state)
{
	static char key[LIMIT_KEY_BYTES];
	memset(key, 'k', sizeof key - 1);
	for (int i = 0; i < 64; i++) {
		key[0] = (char)('0' + i);
		change_file(key);
	}
	assert_true(notices.text_bytes <= LIMIT_CHANGE_TEXT);
	assert_int_equal(*read_from(&(uint64_t){ 0 }), '*');
}

static void no_notice_is_lost_for_lack_of_memory(void **state)
{
	uint64_t cursor = 0;
	allocations_fail_after(0, true);
	change_file("a");
	allocations_succeed();
	change_file("b");
	told = (struct told){ .fails_at = 2 };
	assert_int_equal(change_log_read(&notices, &cursor, NOW, tell, NULL), -ENOMEM);
	assert_string_equal(read_from(&cursor), "*b");
}

static void a_change_never_looks_older_than_it_is(void **state)
{
	struct change change = { CHANGE_NAME, THERE, 1, .age_ms = 5000 };
	change_log_add(&notices, &change, "x", &(uint64_t){ 0 }, NOW - 300);
	read_from(&(uint64_t){ 0 });
	assert_in_range(told.last.age_ms, 5290, 5299);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, setup, teardown)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_reader_is_told_each_file_once_and_again_if_it_changes),
		TEST(a_notice_that_comes_round_again_stops),
		TEST(only_a_reader_that_is_far_behind_is_told_everything),
		TEST(a_reader_that_is_far_behind_still_hears_of_names),
		TEST(long_keys_are_bounded_too),
		TEST(no_notice_is_lost_for_lack_of_memory),
		TEST(a_change_never_looks_older_than_it_is),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
