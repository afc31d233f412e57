/* What disturbs the workers. */
#include "tests/tools/litmus/litmus.h"

#include <err.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static void spin(struct view *view)
{
	uint64_t value = view->pages->counter;
	expect_at_least("a counter went back", value, view->last_seen);
	view->last_seen = value;
}

static void page_out(struct view *view)
{
	(void)atomic_load(&view->pages[random_below(PAGES)].counter);
	if (random_below(2) && msync(view->pages, PAGES * sizeof(struct page), MS_SYNC) < 0)
		err(FAILED, "msync");
	madvise(view->pages, PAGES * sizeof(struct page), MADV_PAGEOUT);
	posix_fadvise(view->fd, 0, 0, random_below(4) ? POSIX_FADV_DONTNEED : POSIX_FADV_WILLNEED);
}

static void grow_or_shrink(struct view *view)
{
	int pages = PAGES + random_below(PAGES);
	expect_at_least("fstat shows too few pages", size_of(view->fd) / PAGE_BYTES, PAGES);
	if (random_below(2))
		resize(view->fd, pages);
	else
		write_end_of_page(view->fd, pages);
}

static void visit(struct view *view)
{
	struct view visitor = map_on(view->host);
	visitor.pages[LAST_PAGE].visits++;
	oracle->visits++;
	unmap(&visitor);
}

static void kill_a_child(struct view *view)
{
	pid_t victim = fork_or_fail();
	if (victim == 0) {
		for (;;)
			view->pages[random_below(PAGES)].victims_counter++;
	}
	usleep(random_below(5000));
	kill(victim, SIGKILL);
	int status = 0;
	waitpid(victim, &status, 0);
	expect_equal("a child died of another signal", WTERMSIG(status), SIGKILL);
}

const struct noise NOISES[] = {
	{ .letter = 's', .step = spin, .never_pauses = true },
	{ .letter = 'p', .step = page_out },
	{ .letter = 'g', .step = grow_or_shrink, .resizes = true },
	{ .letter = 'o', .step = visit, .maps_at_each_step = true },
	{ .letter = 'k', .step = kill_a_child },
	{ 0 },
};
