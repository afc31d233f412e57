/* A set of a file's pages, in a fixed amount of memory. When that runs out it grows to cover more than was added. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MOST_PAGE_RUNS = 64 };

/* Page numbers. `end` is one past the last, so a run with `first` >= `end` is empty. */
struct page_run {
	int64_t first, end;
};

struct page_runs {
	size_t count;
	struct page_run runs[MOST_PAGE_RUNS + 1]; /* in order, with gaps between; the last is for page_runs_add */
};

static inline bool page_run_is_empty(struct page_run run)
{
	return run.first >= run.end;
}

static inline bool page_runs_meet(struct page_run a, struct page_run b)
{
	return a.first < b.end && b.first < a.end && !page_run_is_empty(a) && !page_run_is_empty(b);
}

void page_runs_add(struct page_runs *set, struct page_run run);
/* Removes every page below `end`. */
void page_runs_remove_below(struct page_runs *set, int64_t end);
