/* The bracket around each system call that changes the backing. Opening it passes the fence and takes on the caller's
 * credentials, and comes after any writes that were gathered. While any is open, the mount does not release its locks
 * to stop.
 *
 * Each change_begin* returns 0, and change_end must follow; or -errno, with nothing to end. */
#pragma once

#include "fs/locks/fence.h"

/* `handle` is NULL if the request has none. */
int change_begin(fuse_req_t request, struct handle *handle);
/* For a change to `node`, whose token is in use if it has one. */
int change_begin_on(fuse_req_t request, struct handle *handle, struct node *node);
/* The same for a write through an open file. */
int change_begin_write(fuse_req_t request, struct handle *handle);
/* For one that is to join those gathered. It sends nothing, and the daemon stays itself. */
int change_begin_gathered(fuse_req_t request, struct handle *handle);
/* For the write-back of a mapping. */
int change_begin_writeback(fuse_req_t request, struct handle *handle);
/* As the daemon itself. */
int change_begin_own(fuse_req_t request);
/* These two are change_begin in two steps, of which the second returns -EAGAIN in place of waiting. Only that one is
 * to be ended. */
int change_prepare(fuse_req_t request);
int change_begin_now(fuse_req_t request, const struct fence_caller *caller);

/* For an fsync, which is no change, but comes after those that were gathered. */
void change_send_gathered(fuse_req_t request, struct handle *handle);

/* Keeps errno. Whatever must be published has been noted by now. */
void change_end(fuse_req_t request);
