/* An open must find the file that its name leads to now, so it has the server asked for that name. If the kernel has
 * just looked the name up for that very open(2), once is enough. */
#pragma once

#include "fs/tree/node.h"

/* Before the reply to a lookup that has asked the server. */
void opening_note_lookup(struct tree *tree, fuse_req_t request, struct node *node, struct trust trust);
/* For an OPEN or an OPENDIR with these flags. Returns RESOLVE_AS_KNOWN or 0. */
int opening_take(struct tree *tree, fuse_req_t request, const struct node *node, int flags);
