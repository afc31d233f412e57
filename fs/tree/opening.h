/* An open must find the file that its name leads to now, so it has the server asked for that name. Once is enough, if
 * the kernel has looked the name up for that very open(2). A request does not say which call it is for, but an OPEN
 * that follows a thread's lookup of a name that the kernel may not cache is for the same one. So the kernel does not
 * cache files' names for a thread that opens each file it looks up. */
#pragma once

#include "fs/tree/node.h"

/* Before the reply to a lookup that has asked the server. Returns whether the kernel may cache the name. */
bool opening_note_lookup(struct tree *tree, fuse_req_t request, struct node *node, struct trust trust);
/* Before any reply that lets the kernel cache a name of the node. */
void opening_note_cached(struct node *node);
/* For an OPEN. Returns RESOLVE_AS_KNOWN or 0. */
int opening_take(struct tree *tree, fuse_req_t request, const struct node *node);
