/* From a node to its file on the backing.
 *
 * No symbolic link is ever followed, and what is found must be the node's own file, so changes to the backing during
 * a call cannot lead it elsewhere. Paths are walked as the caller of `request`, or as the daemon if that is NULL.
 * These return -ENOENT if the node's name leads nowhere, and -ESTALE if it leads to another file. They may block.
 */
#pragma once

#include "fs/tree/handle.h"

/* A descriptor that lasts until backing_fd_done. */
struct backing_fd {
	int fd;
	struct tree *tree;
	struct handle *handle;	     /* if it is an open file's; otherwise it may be O_PATH */
	struct root_directory *root; /* if it is the backing directory's */
	bool owned;
};

#define BACKING_FD_NONE ((struct backing_fd){ .fd = -1 })
/* Declares one that is let go at the end of its scope. */
#define AUTO_BACKING_FD(name) __attribute__((cleanup(backing_fd_done))) struct backing_fd name = BACKING_FD_NONE

/* Borrows an open file's descriptor. */
struct backing_fd backing_fd_of_handle(struct tree *tree, struct handle *handle);
/* Borrows the backing directory's. Returns 0, or -ENOTCONN while a dead backing is let go. */
int backing_fd_of_root(struct tree *tree, struct backing_fd *ret_file);
void backing_fd_done(struct backing_fd *file);

/* Among the flags of an open: the backing need not ask its server for the node's own name again. */
enum { RESOLVE_AS_KNOWN = 1 << 30 };

/* Opens the node by its name. `ret_attributes` may be NULL. Returns a descriptor or -errno. */
int resolve_open(struct tree *tree, fuse_req_t request, struct node *node, int flags,
		 struct attributes *ret_attributes);

/* Finds the node by an open file or by its name, and its attributes if `ret_attributes` is not NULL. Returns 0 or
 * -errno; either way, call backing_fd_done. */
int resolve_node(struct tree *tree, fuse_req_t request, struct node *node, struct backing_fd *ret_file,
		 struct attributes *ret_attributes);

/* The same, but it does not look for a directory that has been renamed; see relocate.h. */
int resolve_node_in_place(struct tree *tree, fuse_req_t request, struct node *node, struct backing_fd *ret_file);

/* The same for a call that only reads what may be as old as attr_timeout, and so with RESOLVE_AS_KNOWN. */
int resolve_node_as_known(struct tree *tree, fuse_req_t request, struct node *node, bool relocates,
			  struct backing_fd *ret_file);

/* Before a call on a node that has been found, for a caller whose groups are hidden; see credentials.h. It gets no
 * credit if the kernel has checked attributes that are out of date. Returns 0 or -ENOMEM. */
int resolve_credit_group(struct tree *tree, fuse_req_t request, struct node *node, int fd);
