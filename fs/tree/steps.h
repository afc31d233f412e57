/* Walks a path on a backing that caches names. It starts at the nearest kept directory, and has the server asked for
 * each name from there on, which is mostly the last alone. */
#pragma once

#include "fs/tree/walk.h"

#include <fuse_lowlevel.h>

/* Opens the walk's node, which is not the root, as the caller, and checks that it is the node's file. `flags` may have
 * RESOLVE_AS_KNOWN, and `ret_attributes` may be NULL. Returns a descriptor or -errno. */
int steps_open(struct tree *tree, fuse_req_t request, const struct walk *walk, int root_fd, int flags,
	       struct attributes *ret_attributes);

/* Asks the server for each directory on the node's last known path. Returns -ELOOP if one is a symbolic link now, 0 if
 * none is or the path leads nowhere, or -errno. */
int steps_find_link(struct tree *tree, struct node *node);
