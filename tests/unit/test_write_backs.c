/* Which write-backs of mapped pages the server warns of. */
#include "tests/unit/allocation.h"
#include "tests/unit/authority_rig.h"
#include "tests/unit/unit.h"

#define KEY "v:hl:1"

enum { APART_MS = 100 };

static struct mount one, other;

/* The pages had been cached for `cached_ms` when they were written, which was `age_ms` ago. */
static void write_back(struct mount *mount, const char *key, int64_t cached_ms, int64_t age_ms)
{
	rig_send(mount, (struct op){
				.kind = OP_WRITE_BACK,
				.key = key,
				.label.path = "/file",
				.waited_ms = cached_ms,
				.change.age_ms = age_ms,
			});
}

static int setup(void **state)
{
	rig_setup(state);
	rig_join(&one, 1);
	rig_join(&other, 2);
	one.request.features = other.request.features = FEATURE_TOKENS;
	write_back(&one, KEY, 0, 0);
	rig_park(&one);
	rig_wait(APART_MS);
	return 0;
}

static uint64_t warnings(void)
{
	struct authority_report report;
	authority_report(rig.authority, rig.now, &report);
	return report.counters.unordered_write_backs;
}

static void assert_warned(const struct mount *mount, const char *rival)
{
	assert_int_equal(mount->event_count, 1);
	assert_int_equal(mount->events[0].kind, EVENT_UNORDERED);
	assert_string_equal(mount->events[0].host, rival);
	assert_string_equal(mount->events[0].path, "/file");
}

static void pages_from_before_anothers_write_back_warn_both(void **state)
{
	write_back(&other, KEY, 2 * APART_MS, 0);
	assert_warned(&other, "odd");
	assert_warned(&one, "even");
	assert_int_equal(warnings(), 1);
}

static void pages_that_were_read_afterwards_are_in_order(void **state)
{
	write_back(&other, KEY, APART_MS / 2, 0);
	assert_int_equal(warnings(), 0);
}

static void rounding_causes_no_warning(void **state)
{
	write_back(&other, KEY, APART_MS + 2, 0);
	assert_int_equal(warnings(), 0);
}

static void a_session_is_in_order_with_itself(void **state)
{
	write_back(&one, KEY, 2 * APART_MS, 0);
	assert_int_equal(warnings(), 0);
}

static void files_are_judged_apart(void **state)
{
	write_back(&other, "v:hl:2", 2 * APART_MS, 0);
	assert_int_equal(warnings(), 0);
}

static void the_age_of_a_report_adds_to_that_of_its_pages(void **state)
{
	write_back(&other, KEY, APART_MS * 3 / 4, APART_MS / 2);
	assert_int_equal(warnings(), 1);
}

static void a_late_report_counts_from_when_it_was_made(void **state)
{
	write_back(&one, KEY, 0, APART_MS / 2);
	write_back(&other, KEY, APART_MS / 4, 0);
	assert_int_equal(warnings(), 0);
}

static void a_rival_that_has_left_is_not_told(void **state)
{
	rig_send(&one, (struct op){ .kind = OP_CLOSE });
	write_back(&other, KEY, 2 * APART_MS, 0);
	assert_true(rig_got(&other, EVENT_UNORDERED));
	assert_false(rig_got(&one, EVENT_UNORDERED));
}

static void a_mount_without_the_feature_is_ignored(void **state)
{
	other.request.features = 0;
	write_back(&other, KEY, 2 * APART_MS, 0);
	assert_int_equal(warnings(), 0);
}

static void warn_with_little_memory(long count, bool lasting)
{
	long live = allocations.live;
	setup(NULL);
	allocations_fail_after(count, lasting);
	write_back(&other, KEY, 2 * APART_MS, 0);
	allocations_succeed();
	assert_int_equal(other.status, STATUS_OK);
	assert_int_equal(warnings(), 1);
	rig_teardown(NULL);
	assert_int_equal(allocations.live, live);
}

static void a_lack_of_memory_costs_only_the_warning(void **state)
{
	assert_true(allocations_fail_each(warn_with_little_memory) > 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(pages_from_before_anothers_write_back_warn_both, setup, rig_teardown),
		cmocka_unit_test_setup_teardown(pages_that_were_read_afterwards_are_in_order, setup, rig_teardown),
		cmocka_unit_test_setup_teardown(rounding_causes_no_warning, setup, rig_teardown),
		cmocka_unit_test_setup_teardown(a_session_is_in_order_with_itself, setup, rig_teardown),
		cmocka_unit_test_setup_teardown(files_are_judged_apart, setup, rig_teardown),
		cmocka_unit_test_setup_teardown(the_age_of_a_report_adds_to_that_of_its_pages, setup, rig_teardown),
		cmocka_unit_test_setup_teardown(a_late_report_counts_from_when_it_was_made, setup, rig_teardown),
		cmocka_unit_test_setup_teardown(a_rival_that_has_left_is_not_told, setup, rig_teardown),
		cmocka_unit_test_setup_teardown(a_mount_without_the_feature_is_ignored, setup, rig_teardown),
		cmocka_unit_test(a_lack_of_memory_costs_only_the_warning),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
