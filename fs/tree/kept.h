/* Descriptors of the directories that were found lately, so that a call on a remote backing need not walk its whole
 * path again. Each lasts as long as the kernel may cache the directory's name: until the next refresh, and for
 * attr_timeout at most. It serves only the user who got past the directories above it.
 *
 * These send no request, and do nothing unless the policy keeps directories. Hold no lock of the tree's. */
#pragma once

#include "fs/tree/node.h"

void kept_init(struct tree *tree);
void kept_free(struct tree *tree);

struct trust trust_begin(struct tree *tree);
bool trust_holds(struct tree *tree, struct trust trust);
/* For a refresh, before it revokes the kernel's names. Nothing that was asked for earlier is trusted any more. */
void trust_end_all(struct tree *tree);

/* Keeps a copy of an O_PATH descriptor that the caller has opened, unless a rename has overtaken `walk`, which may be
 * NULL. It cannot fail: the directory is then found again by name. */
void kept_add(struct tree *tree, fuse_req_t request, struct node *directory, int fd, struct trust trust,
	      const struct walk *walk);
/* The directory may have been removed. Returns whether it was kept. */
bool kept_drop(struct tree *tree, struct node *directory);

/* What is left to walk to a node. */
struct route {
	int start_fd;	     /* of a kept directory, or -1 to start at the backing directory */
	char *path;	     /* "./DIR/NAME" from there; "." if the node itself is kept */
	struct node *parent; /* a reference; the directory that holds the last name */
};

enum route_start { FROM_ROOT, FROM_KEPT_ANCESTOR, FROM_KEPT_NODE };

/* Starts as near to the node as `nearest` allows. Returns 0, -ENOENT if the node has no name, or -errno; either way,
 * call route_done. */
int kept_find_route(struct tree *tree, fuse_req_t request, struct node *node, enum route_start nearest,
		    struct route *ret_route);
void route_done(struct tree *tree, struct route *route);
