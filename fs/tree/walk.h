/* Keeps the use of a path right while this mount renames, with no lock held across a call to the backing.
 *
 * A rename changes the backing first and the tree second. In between, a path from the tree leads astray:
 *
 *   open     reads "a/f" from the tree
 *   rename   renameat2("a", "b") on the backing
 *   open     openat2("a/f"): ENOENT, or another file
 *   rename   moves the name in the tree
 *
 * So, as in the kernel's own path walk, the user notes a sequence number, goes ahead, and tries again if a rename of a
 * name on its path has overlapped. A walk that keeps being overtaken pins its path, and renames of those names wait for
 * it. Otherwise a walk holds nothing, so a call that hangs on the backing holds up nobody.
 *
 *   struct walk walk = walk_begin(tree, node, NULL);
 *   do
 *           r = use the path;
 *   while (walk_must_repeat(tree, &walk));
 *   walk_end(tree, &walk);
 */
#pragma once

#include "fs/tree/tree.h"

/* The caller keeps references to the nodes, and keeps the strings. */
struct walk {
	struct node *node;
	const char *leaf; /* if not NULL, the walk uses only this name, in the open directory `node` */
	uint64_t sequence;
	unsigned repeats;
	bool pinned;
	LIST_ENTRY(walk) entry; /* the tree's mutex */
};

struct walk walk_begin(struct tree *tree, struct node *node, const char *leaf);
/* Whether what the walk has found may be wrong. If so, it has waited for the renames in the way. */
bool walk_must_repeat(struct tree *tree, struct walk *walk);
void walk_end(struct tree *tree, struct walk *walk);

/* The same question with no waiting, for use under the tree's mutex. */
bool walk_is_overtaken(struct tree *tree, const struct walk *walk);

struct tree_rename {
	struct rename_end {
		struct node *parent;
		const char *name;
	} from, to;
	LIST_ENTRY(tree_rename) entry; /* the tree's mutex */
};

/* Around the rename on the backing and node_rename. The first waits for walks that have pinned either name. */
void tree_rename_begin(struct tree *tree, struct tree_rename *rename);
void tree_rename_end(struct tree *tree, struct tree_rename *rename);
