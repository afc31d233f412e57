/* What the mount and the kernel agree on at the start. */
#pragma once

#include "fs/locks/locks.h"

/* For struct fuse_lowlevel_ops. */
void handshake_init(void *context, struct fuse_conn_info *connection);
/* Once it is mounted, before the first request. Returns 0 or -errno. */
int handshake_prepare(struct filesystem *filesystem);
/* Has libfuse answer INIT, and adds the features that older versions of it cannot ask for. */
void handshake_serve(struct filesystem *filesystem, const struct fuse_buf *request);
