#include "core/interval.h"

#include <stddef.h>

static int height(const struct interval *node)
{
	return node ? node->height : 0;
}

static struct interval *summarize(struct interval *node)
{
	node->height = 1;
	node->highest = node->range.last;
	node->one_group = true;
	for (int side = 0; side < 2; side++) {
		const struct interval *child = node->child[side];
		if (child && child->height >= node->height)
			node->height = child->height + 1;
		if (child && child->highest > node->highest)
			node->highest = child->highest;
		if (child && !(child->one_group && child->group == node->group))
			node->one_group = false;
	}
	return node;
}

/* Lifts the child on `side` above `node`. */
static struct interval *rotate(struct interval *node, int side)
{
	struct interval *lifted = node->child[side];
	node->child[side] = lifted->child[!side];
	lifted->child[!side] = summarize(node);
	return summarize(lifted);
}

static struct interval *balance(struct interval *node)
{
	int lean = height(node->child[1]) - height(node->child[0]);
	if (lean >= -1 && lean <= 1)
		return summarize(node);
	int side = lean > 0;
	struct interval *tall = node->child[side];
	if (height(tall->child[!side]) > height(tall->child[side]))
		node->child[side] = rotate(tall, !side);
	return rotate(node, side);
}

/* The address comes last, so that every node has one place. */
static int side_of(const struct interval *parent, const struct interval *node)
{
	if (node->range.first != parent->range.first)
		return node->range.first > parent->range.first;
	if (node->rank != parent->rank)
		return node->rank > parent->rank;
	return (uintptr_t)node > (uintptr_t)parent;
}

void interval_insert(struct interval **root, struct interval *node)
{
	if (*root) {
		interval_insert(&(*root)->child[side_of(*root, node)], node);
		*root = balance(*root);
	} else {
		node->child[0] = node->child[1] = NULL;
		*root = summarize(node);
	}
}

static struct interval *take_lowest(struct interval **root)
{
	struct interval *lowest = *root;
	if (lowest->child[0]) {
		lowest = take_lowest(&(*root)->child[0]);
		*root = balance(*root);
	} else {
		*root = lowest->child[1];
	}
	return lowest;
}

void interval_remove(struct interval **root, struct interval *node)
{
	if (*root != node) {
		interval_remove(&(*root)->child[side_of(*root, node)], node);
		*root = balance(*root);
	} else if (node->child[1]) {
		struct interval *heir = take_lowest(&node->child[1]);
		heir->child[0] = node->child[0];
		heir->child[1] = node->child[1];
		*root = balance(heir);
	} else {
		*root = node->child[0];
	}
}

struct interval *interval_find_outside(struct interval *root, struct range range, const void *group,
				       bool (*accept)(void *context, struct interval *node), void *context)
{
	for (; root && root->highest >= range.first; root = root->child[1]) {
		bool is_skipped = group && root->group == group;
		if (is_skipped && root->one_group)
			break;
		struct interval *found = interval_find_outside(root->child[0], range, group, accept, context);
		if (found)
			return found;
		if (root->range.first > range.last)
			break;
		if (!is_skipped && root->range.last >= range.first && (!accept || accept(context, root)))
			return root;
	}
	return NULL;
}

struct interval *interval_find(struct interval *root, struct range range,
			       bool (*accept)(void *context, struct interval *node), void *context)
{
	return interval_find_outside(root, range, NULL, accept, context);
}
