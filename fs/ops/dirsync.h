/* The options dirsync and sync, as far as they concern directories. The kernel leaves that to the daemon. */
#pragma once

#include "fs/ops/request.h"

/* After a change to a directory, of which any descriptor will do. Returns 0 or -errno. */
int dirsync_after_change(fuse_req_t request, int directory_fd);
