/* What the workers do, and what must hold afterwards. Rounds count from 1. */
#include "tests/tools/litmus/litmus.h"

#include <fcntl.h>
#include <unistd.h>

static void add_round(struct view *view, uint64_t round)
{
	struct page *first = view->pages;
	uint64_t finished = oracle->rounds[view->peer] + round - 1;
	expect_at_least("a counter lacks finished additions", first->counter++, finished);
	view->pages[random_below(PAGES)].spread_counter++;
	expect_equal("a private byte changed", first->own_bytes[view->id], (unsigned char)(round - 1));
	first->own_bytes[view->id] = (unsigned char)round;
}

/* Half the workers have their data before their flag in the file, and half after it. */
static word *data_of(const struct view *view, int worker)
{
	return &view->pages[worker / host_count % 2 ? 0 : LAST_PAGE].slots[worker];
}

static word *flag_of(const struct view *view, int worker)
{
	return &view->pages[worker / host_count % 2 ? LAST_PAGE : 0].slots[worker];
}

static uint64_t read_peers_flag(const struct view *view)
{
	uint64_t finished = oracle->rounds[view->peer];
	uint64_t flag = *flag_of(view, view->peer);
	expect_at_least("a flag is older than a finished store", flag, finished);
	return flag;
}

static void message_round(struct view *view, uint64_t round)
{
	*data_of(view, view->id) = round;
	*flag_of(view, view->id) = round;
	uint64_t flag = read_peers_flag(view);
	expect_at_least("data is older than its flag", *data_of(view, view->peer), flag);
}

static word *intent_of(const struct view *view, int worker)
{
	return &view->pages[worker % host_count * LAST_PAGE / (host_count - 1)].slots[worker];
}

/* One worker of each host makes a group. Each raises its flag, and enters if those of the others are down. */
static void dekker_round(struct view *view, uint64_t round)
{
	int first = view->id - view->host;
	int end = first + host_count;
	bool may_enter = true;

	*intent_of(view, view->id) = 1;
	for (int other = first; other < end; other++)
		if (other != view->id && *intent_of(view, other))
			may_enter = false;
	if (may_enter) {
		oracle->inside[view->id] = true;
		for (int other = first; other < end; other++)
			if (other != view->id && oracle->inside[other])
				violation("two workers are inside", view->id, other);
		oracle->inside[view->id] = false;
	}
	*intent_of(view, view->id) = 0;
}

static void file_round(struct view *view, uint64_t round)
{
	if (round == 1) {
		view->own_data = open_data(view->host, view->id, 0);
		view->peer_data = open_data(view->host, view->peer, 0);
	}
	write_word(view->own_data, 0, round);
	write_word(view->own_data, round, round);
	*flag_of(view, view->id) = round;

	uint64_t flag = read_peers_flag(view);
	if (flag == view->last_seen)
		return;
	view->last_seen = flag;
	expect_at_least("overwritten data is older than its flag", read_word(view->peer_data, 0), flag);
	expect_equal("appended data is wrong or missing", read_word(view->peer_data, flag), flag);
}

static void add_page(struct view *view)
{
	uint64_t added = view->pages->added_pages;
	if (PAGES + added < MOST_PAGES) {
		write_end_of_page(view->fd, (off_t)(PAGES + added));
		view->pages->added_pages = added + 1;
		oracle->added_pages = added + 1;
	}
	usleep(1000);
}

/* As SQLite does: fstat, and then touch the page. A size that is stale in the kernel gives SIGBUS. */
static void touch_added_page(struct view *view)
{
	uint64_t finished = oracle->added_pages;
	uint64_t added = view->pages->added_pages;
	expect_at_least("a count of pages is older than a finished store", added, finished);
	if (added == view->last_seen)
		return;
	view->last_seen = added;
	uint64_t pages = size_of(view->fd) / PAGE_BYTES;
	if (pages < PAGES + added)
		violation("fstat shows too few pages", pages, PAGES + added);
	else
		expect_equal("a new page is not empty", view->pages[LAST_PAGE + added].counter, 0);
}

static void size_round(struct view *view, uint64_t round)
{
	if (view->id == 0)
		add_page(view);
	else
		touch_added_page(view);
}

const struct kind KINDS[] = {
	{ .name = "add", .round = add_round },
	{ .name = "mp", .round = message_round },
	{ .name = "sb", .round = dekker_round },
	{ .name = "file", .round = file_round },
	{ .name = "size", .round = size_round, .resizes = true },
	{ 0 },
};

void make_files(const struct kind *kind)
{
	int fd = open_on(0, MAPPED_NAME, O_CREAT);
	resize(fd, 0);
	resize(fd, PAGES);
	close_or_fail(fd);
	for (int id = 0; kind->round == file_round && id < worker_count; id++)
		close_or_fail(open_data(id % host_count, id, O_CREAT | O_TRUNC));
}

void check_totals(const struct kind *kind, int host, uint64_t rounds)
{
	struct view view = map_on(host);
	if (kind->round == add_round) {
		uint64_t spread = 0;
		for (int page = 0; page < PAGES; page++)
			spread += view.pages[page].spread_counter;
		expect_equal("the counter's total", view.pages->counter, rounds);
		expect_equal("the spread counters' total", spread, rounds);
	}
	expect_equal("stores before munmap", view.pages[LAST_PAGE].visits, oracle->visits);
	unmap(&view);
}
