#include "fs/cache/misplaced.h"

#include "fs/cache/kernel.h"
#include "fs/cache/pages.h"
#include "fs/cache/size.h"

#include <unistd.h>

enum { WHOLE_PAGES_DROP_MS = 5000, LAST_PAGE_DROP_MS = 10 };

static void invalidate(struct cache *cache, struct node *node, off_t end)
{
	(void)kernel_invalidate(cache, node, end); /* the drop after the reply makes good a failure */
}

/* Pages that the write filled are unlocked by now, and wrong. A page that it filled in part is wrong only if it was
 * cached before. If it was not, waiting for it would deadlock:
 *
 *   write        keeps the page locked, and waits for this reply
 *   invalidate   waits for the page's lock
 *
 * Some kernels keep the whole pages locked too. So both waits have an end. */
void misplaced_before_reply(struct cache *cache, const struct misplaced_write *write)
{
	off_t page = sysconf(_SC_PAGESIZE);
	off_t whole_pages_end = (write->offset + (off_t)write->size) / page * page;
	bool filled_a_page = whole_pages_end - page >= write->offset;
	if (whole_pages_end > 0 && (filled_a_page || write->had_pages))
		kernel_try_on(cache, write->node, invalidate, whole_pages_end, WHOLE_PAGES_DROP_MS);
	if (write->had_pages)
		kernel_try_on(cache, write->node, invalidate, 0, LAST_PAGE_DROP_MS);
	/* The next holder must not see refused bytes, however slow the drop is. */
	if (write->result != (ssize_t)write->size)
		cache->suspicions++;
}

/* One thread does this for all of a file's misplaced writes, also those that come meanwhile. */
static void drop_and_resize(struct cache *cache, struct node *node, off_t unused)
{
	atomic_uint *waiting = &cached_node_of(node)->misplaced_writes;
	unsigned served;
	do {
		served = *waiting;
		if (pages_drop(cache, node) == 0)
			(void)size_renew(cache, node); /* later appends land right whatever the kernel thinks */
	} while (atomic_fetch_sub(waiting, served) > served);
}

void misplaced_after_reply(struct cache *cache, struct node *node)
{
	bool has_thread = cached_node_of(node)->misplaced_writes++ > 0;
	if (has_thread)
		return;
	if (kernel_run_on(cache, node, drop_and_resize, 0) < 0)
		drop_and_resize(cache, node, 0);
}

static void drop_after_send(struct cache *cache, struct node *node, off_t unused)
{
	misplaced_after_reply(cache, node);
}

/* The sender's own request may have the file's pages or its directory locked. */
void misplaced_after_send(struct cache *cache, struct node *node)
{
	cache->suspicions++; /* the next holder must not see those bytes, however slow the drop is */
	kernel_drop_attributes(cache, node);
	if (*cache->setup.phase < MOUNT_RELEASING)
		(void)kernel_queue_on(cache, node, drop_after_send, 0);
}
