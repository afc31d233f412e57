/* The extended attributes that latchfs answers itself. They are never listed, and cannot be set. */
#pragma once

#include "fs/ops/filesystem.h"

/* Returns whether the name is one of them, and it has replied. */
bool own_xattr_serve(fuse_req_t request, struct node *node, const char *name, size_t size);
