/* The fence: a holder whose lock is in doubt waits, and one whose lock is lost cannot write on.
 *
 * Each check returns 0, -EIO, or -EINTR if a fatal signal ended its wait. While nothing is in doubt or lost, it reads a
 * clock and a few atomics. Otherwise it may block its worker for as long as a server is away, so the caller must hold
 * no lock. Check as late as possible, just before the system call: a write that has passed cannot be called back.
 * Never check from FLUSH or RELEASE.
 */
#pragma once

#include "fs/locks/locks.h"

/* Before whatever changes the backing: write, truncate (O_TRUNC too), setattr, fallocate, copy_file_range, setting
 * or removing an xattr, and making or removing a name. `handle` is NULL if the request has none. */
int fence_check_change(struct locks *locks, fuse_req_t request, struct handle *handle);

/* In its place, for a change to a coherent file. Its token must be in use, and a recall may be waiting for that. So it
 * passes until the cut-off, as a write-back does, and then waits no longer than `timeout`. */
int fence_check_coherent_change(struct locks *locks, fuse_req_t request, struct handle *handle, struct node *node);

/* Before a WRITE that has `writepage` set, in place of the above. It waits no longer than `timeout`. */
int fence_check_writeback(struct locks *locks, struct node *node);

/* Whether the next can refuse a read through this handle. */
bool fence_covers_reads(struct handle *handle);
/* Before a read and again after it, and for the source of copy_file_range. */
int fence_check_read(struct locks *locks, fuse_req_t request, struct handle *handle);

/* A check for a change, in two steps, for a request that cannot wait where it makes the change. */
struct fence_caller {
	bool is_known, covered_by_all;
	struct lineage lineage;
};

/* It may read /proc, and wait as lineage_read does. */
void fence_identify(struct locks *locks, fuse_req_t request, struct fence_caller *ret_caller);
/* Never sleeps. Returns 0, -EIO, or -EAGAIN if only fence_check_change can tell. */
int fence_peek_change(struct locks *locks, const struct fence_caller *caller);

/* For writes that are gathered: the first when they are made, and the second when they are sent. That one may be
 * called from FLUSH and RELEASE, and returns 0 or -EIO. It waits no longer than `timeout`. */
void fence_identify_for_later(struct locks *locks, fuse_req_t request, struct fence_caller *ret_caller);
int fence_check_gathered(struct locks *locks, struct handle *handle, const struct fence_caller *writer);

/* Whether any lock is in doubt, so that a change may have to wait. It takes no mutex. */
bool fence_has_doubt(struct locks *locks);

/* For a wait that is made ahead of the change, which is then checked as usual. */
bool fence_would_wait(struct locks *locks, const struct fence_caller *caller);
/* Returns 0 once it would not, or -EINTR. */
int fence_await_change(struct locks *locks, fuse_req_t request);

/* Has every waiting check look again: a lock's standing has changed, or the mount's phase. */
void fence_wake(struct locks *locks);
