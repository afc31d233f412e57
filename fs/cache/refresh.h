/* Publish and refresh: the next holder of a lock sees the last holder's work.
 *
 * Any of these may run on a FUSE worker, as the pool of workers grows, but not in a lock call's `done`. They wait
 * for the backing, and those marked "kernel" also for other requests: reads, writes, and whatever is in progress in
 * a directory, a rename too. So hold no lock across them that such a request needs.
 */
#pragma once

#include "fs/locks/locks.h"

#include <pthread.h>
#include <sys/stat.h>

enum { WATCHED_APPENDERS = 8 };

struct coherence {
	pthread_mutex_t refreshing; /* one refresh at a time; taken first */
	atomic_ullong refreshed;    /* the lock client's counter, as read before the last complete refresh */
	atomic_ullong generation;   /* rises as a refresh begins; what was learnt in an older one may be stale */
	atomic_bool stopped;
	atomic_uint notifying; /* threads that may be waiting for the kernel */

	/* A file that was wrongly taken for replaced has two caches, so a write then calls for a refresh here too. */
	atomic_uint retired;		  /* open files that were taken for replaced */
	atomic_ullong suspected, cleared; /* such writes and failed ones; those before the last complete refresh */

	pthread_mutex_t mutex;
	LIST_HEAD(, node) cached; /* this and the rest: mutex. Open files with pages in the kernel */
	size_t cached_count;
	struct node *appenders[WATCHED_APPENDERS]; /* the open files last appended to; the latest first */
};

void coherence_init(struct filesystem *filesystem);
/* Waits for the kernel calls in progress; later ones fail with -ENOTCONN. Call it while workers still run. */
void coherence_stop(struct filesystem *filesystem);

/* For lock calls. The three questions read only atomics. */

bool coherence_has_dirty_descriptors(struct filesystem *filesystem);
/* Whether the node may have stores to a shared mapping that are not written back, or an unreported failure of that. */
bool coherence_may_have_dirty_pages(struct node *node);
/* Whether coherence_refresh has any work that may block. If not, it may be called anywhere. */
bool coherence_needs_refresh(struct filesystem *filesystem, struct handle *handle, uint64_t counter);

/* PUBLISHED_DESCRIPTORS. Returns 0 or the first error; it tries them all. */
int coherence_publish_descriptors(struct filesystem *filesystem);
/* PUBLISHED_ALL: the node's mapped pages, then every descriptor. Returns 0 or the first error. Kernel. */
int coherence_publish_node(struct filesystem *filesystem, struct node *node);
/* The same for every open file. Kernel. */
int coherence_publish_everything(struct filesystem *filesystem);
/* Drops the kernel's pages of the node, offering dirty ones for write-back. Returns 0 or -errno. Kernel. */
int coherence_drop_pages(struct filesystem *filesystem, struct node *node);

/* After every grant through `handle`, before the reply: `counter` is lock_call.refresh. Returns 0, or -errno if
 * stale data may remain, and then the grant must not be used. Kernel. */
int coherence_refresh(struct filesystem *filesystem, struct handle *handle, uint64_t counter);

/* For file operations. */

uint64_t coherence_generation(struct filesystem *filesystem);
/* Makes the kernel ask for the attributes again. Never blocks. */
void coherence_drop_attributes(struct filesystem *filesystem, struct node *node);
/* An open file was found to have been replaced. */
void coherence_note_retired(struct filesystem *filesystem, struct node *node);
/* Before each read or write of the backing. Returns 0 or -errno. */
int coherence_before_io(struct filesystem *filesystem, struct handle *handle);
/* After each change through a descriptor, before the reply. The kernel now takes the file to reach at least `end`. */
void coherence_after_write(struct filesystem *filesystem, struct handle *handle, off_t end);
/* Replies to an append that landed elsewhere than at `offset`, where the kernel has cached it, or to a write
 * that failed or fell short, whose bytes it may keep too. `result` is the count or -errno. Kernel. */
void coherence_reply_misplaced(fuse_req_t request, struct handle *handle, off_t offset, size_t size, bool had_pages,
			       ssize_t result);
/* Replies to the GETATTR of a read or a seek. Those go on with the old size if the kernel drops the reply, so a new
 * size is put in place first. Kernel. */
void coherence_reply_size(fuse_req_t request, struct node *node, const struct stat *attributes, double timeout);
