#include "fs/cache/page_runs.h"

#include "core/timing.h"

#include <assert.h>
#include <string.h>

/* Makes room for one run in place of those from `from` up to `to`, which may be none. */
static void replace_runs(struct page_runs *set, size_t from, size_t to, struct page_run run)
{
	assert(from <= to && to <= set->count);
	memmove(&set->runs[from + 1], &set->runs[to], (set->count - to) * sizeof run);
	set->runs[from] = run;
	set->count = set->count + 1 - (to - from);
}

static int64_t gap_after(const struct page_runs *set, size_t index)
{
	return set->runs[index + 1].first - set->runs[index].end;
}

static void close_smallest_gap(struct page_runs *set)
{
	size_t best = 0;
	for (size_t i = 1; i + 1 < set->count; i++)
		if (gap_after(set, i) < gap_after(set, best))
			best = i;
	replace_runs(set, best, best + 2, (struct page_run){ set->runs[best].first, set->runs[best + 1].end });
}

void page_runs_add(struct page_runs *set, struct page_run run)
{
	if (page_run_is_empty(run))
		return;
	size_t from = 0;
	while (from < set->count && set->runs[from].end < run.first)
		from++;
	size_t to = from;
	for (; to < set->count && set->runs[to].first <= run.end; to++) {
		run.first = earlier(run.first, set->runs[to].first);
		run.end = later(run.end, set->runs[to].end);
	}
	replace_runs(set, from, to, run);
	if (set->count > MOST_PAGE_RUNS)
		close_smallest_gap(set);
}

void page_runs_remove_below(struct page_runs *set, int64_t end)
{
	size_t gone = 0;
	while (gone < set->count && set->runs[gone].end <= end)
		gone++;
	set->count -= gone;
	memmove(set->runs, &set->runs[gone], set->count * sizeof *set->runs);
	if (set->count > 0)
		set->runs[0].first = later(set->runs[0].first, end);
}
