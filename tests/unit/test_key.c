#include "core/key.h"
#include "tests/unit/unit.h"

#include <stdlib.h>

static void assert_key(char *key, const char *expected)
{
	assert_non_null(key);
	assert_string_equal(key, expected);
	free(key);
}

static unsigned slot_of(char *key)
{
	assert_non_null(key);
	unsigned slot = key_slot(key);
	free(key);
	assert_in_range(slot, 0, SLOT_COUNT - 1);
	return slot;
}

static void inode_keys_name_the_device_only_if_it_is_another(void **state)
{
	assert_key(key_for_inode("v", 0, 12), "v:hl:12");
	assert_key(key_for_inode("v", 0x801, UINT64_MAX), "v:hl:801.18446744073709551615");
}

static void path_keys_are_printable_and_distinct(void **state)
{
	assert_key(key_for_path("v", "/a/b.txt"), "v:path:/a/b.txt");
	assert_key(key_for_path("v", "/a b\n\xff\"\\"), "v:path:/a%20b%0A%FF%22%5C");
	assert_key(key_for_path("v", "/a%20b"), "v:path:/a%2520b");
}

static void path_keys_of_a_volume_share_a_slot(void **state)
{
	assert_int_equal(slot_of(key_for_path("v", "/a")), slot_of(key_for_path("v", "/b/c:hl:1")));
}

static void consecutive_inodes_spread_over_the_slots(void **state)
{
	unsigned counts[SLOT_COUNT] = { 0 };
	for (uint64_t inode = 0; inode < 1000 * SLOT_COUNT; inode++)
		counts[slot_of(key_for_inode("v", 0, inode))]++;
	FOR_EACH_SLOT(slot, ALL_SLOTS)
		assert_in_range(counts[slot], 850, 1150);
}

static void within_means_whole_names(void **state)
{
	assert_true(key_is_within("v:path:/a", "v:path:/a"));
	assert_true(key_is_within("v:path:/a/b/c", "v:path:/a"));
	assert_false(key_is_within("v:path:/ab", "v:path:/a"));
	assert_false(key_is_within("v:path:/a", "v:path:/a/b"));
	assert_false(key_is_within("w:path:/a/b", "v:path:/a"));
}

static void a_path_comes_back_from_its_key(void **state)
{
	char path[256] = "/";
	for (int byte = 1; byte < 255; byte++)
		path[byte] = (char)byte;
	char *key = key_for_path("v", path);
	char *back = key_path(key);
	assert_string_equal(back, path);
	assert_null(key_path("v:hl:1"));
	free(back);
	free(key);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_path_comes_back_from_its_key),
		cmocka_unit_test(inode_keys_name_the_device_only_if_it_is_another),
		cmocka_unit_test(path_keys_are_printable_and_distinct),
		cmocka_unit_test(path_keys_of_a_volume_share_a_slot),
		cmocka_unit_test(consecutive_inodes_spread_over_the_slots),
		cmocka_unit_test(within_means_whole_names),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
