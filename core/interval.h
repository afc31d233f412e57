/* An intrusive interval tree: an AVL tree by start, in which each node knows the highest end below it. */
#pragma once

#include "core/lock.h"

struct interval {
	struct interval *child[2];
	struct range range; /* fixed while in a tree */
	int64_t highest;
	const void *group; /* the user's to set, and fixed while in a tree, as is `rank` */
	uint32_t rank;	   /* orders equal starts */
	uint8_t height;
	bool one_group; /* all below it are of its group */
};

void interval_insert(struct interval **root, struct interval *node);
void interval_remove(struct interval **root, struct interval *node);

/* The lowest node that overlaps `range` and that `accept` takes (NULL takes any). `accept` must not edit the tree. */
struct interval *interval_find(struct interval *root, struct range range,
			       bool (*accept)(void *context, struct interval *node), void *context);
/* The same among the nodes of any other group than `group`. It passes over a run of that group's in O(log n). */
struct interval *interval_find_outside(struct interval *root, struct range range, const void *group,
				       bool (*accept)(void *context, struct interval *node), void *context);
