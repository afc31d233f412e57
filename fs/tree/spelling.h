/* Where the backing ignores case, each spelling of a path still has a node of its own. One node for all would be wrong:
 *
 *   - rename(2) does nothing if both names lead to one inode, so "mv job Job" would be skipped without a word.
 *   - An open does not say by which name it came. A lock would get the key of whichever spelling was met first, and a
 *     server that does not fold would then let in a program that spells it the same on another host.
 *   - Backings differ in which letters they join, so two files could get one node.
 */
#pragma once

#include "core/bounds.h"
#include "fs/tree/node.h"

struct spelled_nodes {
	size_t count;
	struct node *nodes[LIMIT_SPELLINGS]; /* references */
};

/* Finds the nodes of a path from the volume's root, in any spelling. Returns 0; or, with none, -E2BIG if there are too
 * many, or -EXDEV if the path is the backing directory or one above it. */
int spelling_find_nodes(struct tree *tree, const char *path, struct spelled_nodes *ret_found);
