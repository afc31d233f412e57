/* Each request meets its faults, and is then passed through to the served directory. */
#pragma once

#include <fuse_lowlevel.h>

extern const struct fuse_lowlevel_ops passthrough_operations;
