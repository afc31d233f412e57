/* One lock request, from the kernel through the lock client to its reply. A call that must wait is left with the
 * client, and holds no thread. */
#pragma once

#include "fs/locks/internal.h"

/* Replies, now or later. `error` is that of an earlier step, which the reply reports though the call goes ahead. */
void lock_request_start(struct locks *locks, fuse_req_t fuse, struct handle *handle, const struct lock_call *call,
			int error);

/* Takes a onehost lock, which no token lifts, on the caller's behalf, in the course of another request, and waits for
 * it. Returns 0 or -errno. */
int lock_request_claim(struct locks *locks, fuse_req_t fuse, struct handle *handle, const struct lock_call *call,
		       bool needs_refresh);

/* For lock_client_hooks.admit. */
int lock_request_admit(struct lock_call *call);
