/* The tree's names, for the node code alone. Every function needs the tree's mutex. */
#pragma once

#include "fs/tree/node.h"

struct name {
	struct node *node;
	uint64_t binding; /* tree.bindings when it was recorded */
	bool gone;	  /* it is kept only as a node's last known name */
	LIST_ENTRY(name) entry;
	UT_hash_handle hh;
	struct node *parent; /* a reference; with `text`, the hash key */
	char text[];
};

struct name *name_find(struct tree *tree, struct node *parent, const char *text);
/* Walks the names in `parent` that differ from `text` at most in case, starting from NULL. See config_has_spellings. */
struct name *name_next_spelling(struct tree *tree, struct node *parent, const char *text, struct name *after);
/* Gives the node a name that no other has. A directory, or any node if `only`, loses its others.
 * Returns 0 or -ENOMEM. */
int name_add(struct tree *tree, struct node *node, struct node *parent, const char *text, bool only);
void name_remove(struct tree *tree, struct name *name);
/* The latest name of a node, or NULL if it has none now. */
struct name *name_of(struct node *node);
bool name_is_below(struct node *node, const struct node *ancestor);
/* Whether a path from the backing directory still leads to the node, as far as the tree knows. */
bool name_leads_to(struct tree *tree, struct node *node);
/* "./DIR/NAME" from an ancestor, by last known names. To free; NULL if memory is short. */
char *name_path_from(const struct node *ancestor, struct node *node);

/* Frees a node at its last reference, and then whatever only it kept alive. */
void name_release_node(struct tree *tree, struct node *node, uint64_t references);
void name_unhash_node(struct tree *tree, struct node *node);
