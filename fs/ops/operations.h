/* FUSE's requests, other than those for locks. Each file fills in its own. */
#pragma once

#include "fs/locks/locks.h"

void lookup_operations(struct fuse_lowlevel_ops *operations);
void naming_operations(struct fuse_lowlevel_ops *operations);
void open_operations(struct fuse_lowlevel_ops *operations);
void data_operations(struct fuse_lowlevel_ops *operations);
void listing_operations(struct fuse_lowlevel_ops *operations);
void attribute_operations(struct fuse_lowlevel_ops *operations);
void xattr_operations(struct fuse_lowlevel_ops *operations);

/* Does what RELEASE would have done for each file that is still open. Call it once no worker runs. */
void open_release_all(struct filesystem *filesystem);
