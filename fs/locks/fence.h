/* The fence: a holder whose lock is in doubt waits, and one whose lock is lost cannot write on. */
#pragma once

#include <fuse_lowlevel.h>

struct filesystem;
struct handle;
struct node;

/* Each check returns 0, -EIO, or -EINTR if a signal ended its wait. While nothing is in doubt or lost, it reads a
 * clock and two atomics. Otherwise it may block its worker for as long as a server is away, so the pool of workers
 * must be able to grow, and the caller must hold no lock. Check as late as possible, just before the system call:
 * a write that has passed cannot be called back. Never check from FLUSH or RELEASE. */

/* Before whatever changes the backing: write, truncate (O_TRUNC too), setattr, fallocate, copy_file_range, setting
 * or removing an xattr, and making or removing a name. `handle` is NULL if the request has none. */
int fence_check_change(struct filesystem *filesystem, fuse_req_t request, struct handle *handle);

/* Before a WRITE that has `writepage` set, in place of the above. It waits no longer than `timeout`. */
int fence_check_writeback(struct filesystem *filesystem, struct node *node);

/* Before a read, and for the source of copy_file_range. */
int fence_check_read(struct filesystem *filesystem, fuse_req_t request, struct handle *handle);

/* From now on, what would wait fails. Call it before the last publish, which needs the pages that a waiting read or
 * write keeps locked. */
void fence_stop_waiting(struct filesystem *filesystem);

/* As fence_check_change, but returns -EAGAIN in place of waiting. */
int fence_peek_change(struct filesystem *filesystem, fuse_req_t request);

/* For the lock code. */

/* Has every waiting check look again. */
void fence_wake(struct filesystem *filesystem);
