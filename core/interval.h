/* An intrusive interval tree: an AVL tree by start, in which each node knows the highest end below it. */
#pragma once

#include "core/lock.h"

struct interval {
	struct interval *child[2];
	struct range range; /* fixed while in a tree */
	int64_t highest;
	int height;
	uint32_t rank; /* the user's to set, and fixed while in a tree: orders equal starts */
};

void interval_insert(struct interval **root, struct interval *node);
void interval_remove(struct interval **root, struct interval *node);

/* The lowest node that overlaps `range` and that `accept` takes (NULL takes any). `accept` must not edit the tree. */
struct interval *interval_find(struct interval *root, struct range range,
			       bool (*accept)(void *context, struct interval *node), void *context);
