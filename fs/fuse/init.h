/* What the mount and the kernel agree on at the start. */
#pragma once

#include "fs/fuse/mount.h"

/* For struct fuse_lowlevel_ops. */
void init_negotiate(void *context, struct fuse_conn_info *connection);
/* Once it is mounted, before the first request. Returns 0 or -errno. */
int init_prepare(struct mount *mount);
/* Has libfuse answer INIT, and adds the features that older versions of it cannot ask for. */
void init_serve(struct mount *mount, const struct fuse_buf *request);
