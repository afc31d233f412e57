/* A set of pages, against a plain array. */
#include "fs/cache/page_runs.h"
#include "tests/unit/seeded.h"
#include "tests/unit/unit.h"

#include <string.h>

enum { PAGES = 1024, SEEDS = 50, STEPS = 300 };

static void spell_out(const struct page_runs *set, bool ret_pages[PAGES])
{
	memset(ret_pages, 0, PAGES);
	assert_true(set->count <= MOST_PAGE_RUNS);
	for (size_t i = 0; i < set->count; i++) {
		struct page_run run = set->runs[i];
		assert_true(0 <= run.first && run.first < run.end && run.end <= PAGES);
		assert_true(i == 0 || set->runs[i - 1].end < run.first);
		memset(ret_pages + run.first, true, run.end - run.first);
	}
}

/* With too many runs, it fills the first of the smallest gaps. Returns whether it did. */
static bool fit(bool pages[PAGES])
{
	int runs = 0, last_end = 0, gap_start = 0, gap_length = PAGES;
	for (int page = 0; page < PAGES; page++) {
		if (!pages[page])
			continue;
		bool starts_run = page == 0 || !pages[page - 1];
		if (starts_run && runs > 0 && page - last_end < gap_length) {
			gap_start = last_end;
			gap_length = page - last_end;
		}
		runs += starts_run;
		last_end = page + 1;
	}
	if (runs > MOST_PAGE_RUNS)
		memset(pages + gap_start, true, gap_length);
	return runs > MOST_PAGE_RUNS;
}

static void it_holds_what_was_added_and_as_little_else_as_fits(void **state)
{
	int overflows = 0;
	for (uint64_t round = 0; round < SEEDS; round++) {
		uint64_t seed = round;
		uint32_t longest = round % 2 ? 3 : 40;
		struct page_runs set = { 0 };
		bool expected[PAGES] = { false }, found[PAGES];
		for (int step = 0; step < STEPS; step++) {
			int64_t first = seeded_below(&seed, PAGES - longest);
			uint32_t length = seeded_below(&seed, longest);
			if (seeded_below(&seed, 50) == 0) {
				page_runs_remove_below(&set, first);
				memset(expected, false, first);
			} else {
				page_runs_add(&set, (struct page_run){ first, first + length });
				memset(expected + first, true, length);
				overflows += fit(expected);
			}
			spell_out(&set, found);
			assert_memory_equal(found, expected, PAGES);
		}
	}
	assert_true(overflows > SEEDS);
}

static void a_run_may_reach_the_last_page(void **state)
{
	struct page_runs set = { 0 };
	page_runs_add(&set, (struct page_run){ 5, INT64_MAX });
	page_runs_add(&set, (struct page_run){ 3, 1 });
	assert_int_equal(set.count, 1);
	page_runs_remove_below(&set, INT64_MAX);
	assert_int_equal(set.count, 0);
}

static void runs_meet_only_if_they_share_a_page(void **state)
{
	struct page_run run = { 2, 5 };
	assert_true(page_runs_meet(run, (struct page_run){ 4, 9 }));
	assert_false(page_runs_meet(run, (struct page_run){ 5, 9 }));
	assert_false(page_runs_meet(run, (struct page_run){ 3, 3 }));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(it_holds_what_was_added_and_as_little_else_as_fits),
		cmocka_unit_test(a_run_may_reach_the_last_page),
		cmocka_unit_test(runs_meet_only_if_they_share_a_page),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
