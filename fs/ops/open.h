/* What an open and a create share. */
#pragma once

#include "fs/ops/filesystem.h"

/* Makes an attached handle ready for the reply. Returns 0, or -errno with the handle dropped. */
int open_begin_use(fuse_req_t request, struct handle *handle, const struct stat *attributes, bool is_created,
		   struct fuse_file_info *info);
/* As RELEASE. `opened` is false if the kernel never got the reply. */
void open_end_use(struct filesystem *filesystem, struct handle *handle, bool opened);
