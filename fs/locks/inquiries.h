/* Extended attributes that the mount answers by asking its lock server. Those with `out` wait for up to `timeout`, put
 * at most `size` bytes of text into `out`, and return how many or -errno. */
#pragma once

#include "fs/locks/locks.h"

#define LOCKS_XATTR "system.latchfs.locks"
#define FENCING_TOKEN_XATTR "system.latchfs.token"

/* The locks and waits on one regular file, on every host, as JSON. The caller has checked who may see them. */
ssize_t inquiry_list_locks(struct locks *locks, struct node *node, char *out, size_t size);
ssize_t inquiry_fencing_token(struct locks *locks, fuse_req_t request, struct node *node, char *out, size_t size);

/* Whether the caller or one of its ancestors has locked the file, and has not lost the lock. It reads /proc. */
bool inquiry_is_from_holder(struct locks *locks, fuse_req_t request, struct node *node);
