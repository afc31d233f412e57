/* Takes a coherent file's pages back from the kernel, so that its token can go to another host.
 *
 * An invalidation writes a page back and unmaps it. But one invalidation of the whole file would deadlock:
 *
 *   recall   removes page 0
 *   fault    locks new pages from 0 on, and sends READ, which waits until the token has gone and come back
 *   recall   waits for the lock of one of those pages
 *
 * So a thread, the sweeper, invalidates only the pages that have been given out, and leaves out those of a waiting
 * READ: that proves that their old contents have been written back and dropped. If such a READ comes for pages that
 * the sweeper is working on, another sweeper takes over. The first ends when the READ has its answer.
 *
 * Before Linux 6.16 an invalidation does not wait for a write-back that msync(2) or close(2) has begun. A READ does, so
 * there the sweeper also provokes one for each page, through a probe: an open file with no handle.
 *
 * Only recall_run and recall_await_end block. The recall's mutex is taken last.
 */
#pragma once

#include "fs/cache/cache.h"
#include "fs/cache/page_runs.h"

struct recall;

/* A READ for the page cache that has no answer yet. */
struct waiting_read {
	struct page_run pages;
	LIST_ENTRY(waiting_read) entry; /* the recall's mutex */
};

/* Sweepers run in `pool`, which must have a thread for each request that can wait. NULL if memory is short. */
struct recall *recall_new(struct cache *cache, struct node *node, struct pool *pool);
/* It accepts NULL. */
void recall_free(struct recall *recall);

struct page_run pages_touched_by(off_t offset, size_t size);
struct page_run pages_filled_by(off_t offset, size_t size);

/* The kernel is about to have these pages. Not during recall_run. */
void recall_note_given(struct recall *recall, struct page_run pages);
/* The same during recall_run. Returns false, and does nothing, if that has all pages back. */
bool recall_extend(struct recall *recall, struct page_run pages);

void recall_begin_wait(struct recall *recall, struct waiting_read *read);
void recall_end_wait(struct recall *recall, struct waiting_read *read);
/* Before the reply, an error, to a probe's READ. */
void recall_note_probe(struct recall *recall, struct page_run pages);

/* Returns once the kernel has none of the pages, and every write-back has had its answer; or -errno if that cannot be
 * known. Meanwhile WRITE and SETATTR must be served, and READ must not. Kernel. */
int recall_run(struct recall *recall);
void recall_await_end(struct recall *recall, int64_t patience_ms);
