/* From a node to its file on the backing.
 *
 * No symbolic link is ever followed, and what is found must be the node's own file, so changes to the backing during
 * a call cannot lead it elsewhere. Paths are walked as the caller of `request`, or as the daemon if that is NULL.
 * These return -ENOENT if the node's name leads nowhere, and -ESTALE if it leads to another file.
 */
#pragma once

#include "fs/tree/handle.h"
#include "fs/tree/node.h"

/* A descriptor that lasts until reach_end. */
struct reach {
	int fd;
	struct handle *handle; /* if it is an open file's; otherwise it may be O_PATH */
	bool owned;
};

/* Opens the node by its name. Returns a descriptor or -errno. */
int reach_open(struct filesystem *filesystem, fuse_req_t request, struct node *node, int flags,
	       struct attributes *ret_attributes);
/* Opens one name in a directory, or with "" the descriptor's own file again. Returns a descriptor or -errno. */
int reach_open_at(fuse_req_t request, int fd, const char *name, int flags, mode_t mode);

/* Finds the node by an open file or by its name, and its attributes if `ret_attributes` is not NULL. Returns 0 or
 * -errno; either way, call reach_end. */
int reach_node(struct filesystem *filesystem, fuse_req_t request, struct node *node, struct reach *ret_reach,
	       struct attributes *ret_attributes);
/* The same for a request that only needs the descriptor. A name that is gone gives -ESTALE, on which the kernel looks
 * the path up again. */
int reach_for(fuse_req_t request, struct node *node, struct reach *ret_reach);
void reach_end(struct filesystem *filesystem, struct reach *reach);

/* Whether these attributes, found under the node's name or number, are still its file's. If not, it is retired. */
bool reach_confirm(struct filesystem *filesystem, struct node *node, const struct attributes *attributes);
