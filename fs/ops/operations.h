/* FUSE's requests. Each file fills in its own. */
#pragma once

#include "fs/ops/filesystem.h"

void attribute_operations(struct fuse_lowlevel_ops *operations);
void create_operations(struct fuse_lowlevel_ops *operations);
void data_operations(struct fuse_lowlevel_ops *operations);
void locking_operations(struct fuse_lowlevel_ops *operations);
void lookup_operations(struct fuse_lowlevel_ops *operations);
void namespace_operations(struct fuse_lowlevel_ops *operations);
void open_operations(struct fuse_lowlevel_ops *operations);
void read_operations(struct fuse_lowlevel_ops *operations);
void readdir_operations(struct fuse_lowlevel_ops *operations);
void reconfigure_operations(struct fuse_lowlevel_ops *operations);
void rename_operations(struct fuse_lowlevel_ops *operations);
void write_operations(struct fuse_lowlevel_ops *operations);
void xattr_operations(struct fuse_lowlevel_ops *operations);

/* Does what RELEASE would have done for each file that is still open. Call it once no worker or job runs. */
void open_release_all(struct filesystem *filesystem);
