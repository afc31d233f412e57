/* The way of a WRITE into the run of fs/cache/gather.h. */
#pragma once

#include "fs/cache/gather.h"
#include "fs/ops/request.h"

/* `flags` are the descriptor's as they are now. It fills in who writes. Returns 1 if the write has been gathered and
 * counts as done, 0 if it is to go to the backing, or -errno. */
int small_write_gather(fuse_req_t request, struct small_write *write, int flags);
