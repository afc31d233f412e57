/* Finds a directory again that another host has renamed, so that programs working in it can carry on.
 *
 * It needs inode keys, a backing with file handles, and CAP_DAC_READ_SEARCH for open_by_handle_at(2). The handle only
 * tells where to look: the directory is then found by name like any other, so one that has left the backing stays lost.
 * These may block. */
#pragma once

#include "fs/tree/node.h"

/* After a lookup of `name` has led to the node. It acts as the caller of `request`, and cannot fail. */
void relocate_prepare(struct tree *tree, fuse_req_t request, struct node *node, int directory_fd, const char *name);

/* For a directory that its path has not led to. Whether `name` is missing both from it and from whatever has that path
 * now. It changes nothing. */
bool relocate_lacks_name(struct tree *tree, struct node *directory, const char *name);

/* For the same. Whether it can be found again, and a caller may have come to it by an old name that the kernel had
 * cached. It expires those names, and leaves the directory where it is. */
bool relocate_may_mislead(struct tree *tree, struct node *directory);

enum relocation {
	RELOCATION_FAILED,
	RELOCATION_DONE,
	RELOCATION_WAS_CACHED, /* done, but the caller may have come by an old name, and mean what has that name now */
};

/* For a node that its path has not led to. Gives it, or the directory that it is in, its new path. */
enum relocation relocate(struct tree *tree, struct node *node);
