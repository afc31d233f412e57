#include "fs/tree/walk.h"

#include "fs/tree/name.h"

#include <assert.h>

enum { UNPINNED_REPEATS = 2 };

/* The static functions need the tree's mutex. */

static uint64_t *bucket_of(struct tree *tree, const struct node *parent, const char *name)
{
	unsigned hash;
	HASH_VALUE(name, strlen(name), hash);
	return &tree->renames.ended_at[(hash ^ parent->identity.inode) % RENAME_BUCKETS];
}

/* Calls `test` for each name that the walk depends on, until it returns true. Returns whether it did. */
static bool any_name(const struct walk *walk, bool (*test)(void *context, const struct node *parent, const char *name),
		     void *context)
{
	if (walk->leaf)
		return test(context, walk->node, walk->leaf);
	/* A file with several links may be found by any of them. */
	const struct name *link;
	LIST_FOREACH(link, &walk->node->names, entry)
		for (const struct name *name = link; name; name = LIST_FIRST(&name->parent->names))
			if (test(context, name->parent, name->text))
				return true;
	return false;
}

static bool is_end(const struct rename_end *end, const struct node *parent, const char *name)
{
	return end->parent == parent && strcmp(end->name, name) == 0;
}

static bool is_renamed_by(void *context, const struct node *parent, const char *name)
{
	const struct tree_rename *rename = context;
	return is_end(&rename->from, parent, name) || is_end(&rename->to, parent, name);
}

static bool meets_active_rename(struct tree *tree, const struct walk *walk)
{
	struct tree_rename *rename;
	LIST_FOREACH(rename, &tree->renames.active, entry)
		if (any_name(walk, is_renamed_by, rename))
			return true;
	return false;
}

struct since {
	struct tree *tree;
	uint64_t sequence;
};

static bool was_renamed_since(void *context, const struct node *parent, const char *name)
{
	const struct since *since = context;
	return *bucket_of(since->tree, parent, name) > since->sequence;
}

static bool is_pinned(struct tree *tree, struct tree_rename *rename)
{
	const struct walk *walk;
	LIST_FOREACH(walk, &tree->renames.pinned, entry)
		if (any_name(walk, is_renamed_by, rename))
			return true;
	return false;
}

struct walk walk_begin(struct tree *tree, struct node *node, const char *leaf)
{
	return (struct walk){ .node = node, .leaf = leaf, .sequence = tree->renames.sequence };
}

bool walk_is_overtaken(struct tree *tree, const struct walk *walk)
{
	if (walk->pinned)
		return false;
	if (meets_active_rename(tree, walk))
		return true;
	if (walk->sequence == tree->renames.sequence)
		return false;
	return any_name(walk, was_renamed_since, &(struct since){ tree, walk->sequence });
}

bool walk_must_repeat(struct tree *tree, struct walk *walk)
{
	pthread_mutex_lock(&tree->mutex);
	if (!walk_is_overtaken(tree, walk)) {
		pthread_mutex_unlock(&tree->mutex);
		return false;
	}
	/* The pin comes before the wait, or a stream of renames could keep the wait from ending. */
	walk->repeats++;
	if (walk->repeats > UNPINNED_REPEATS) {
		walk->pinned = true;
		LIST_INSERT_HEAD(&tree->renames.pinned, walk, entry);
	}
	while (meets_active_rename(tree, walk) && (walk->pinned || walk->sequence == tree->renames.sequence))
		pthread_cond_wait(&tree->renames.changed, &tree->mutex);
	walk->sequence = tree->renames.sequence;
	pthread_mutex_unlock(&tree->mutex);
	return true;
}

void walk_end(struct tree *tree, struct walk *walk)
{
	if (!walk->pinned)
		return;
	pthread_mutex_lock(&tree->mutex);
	LIST_REMOVE(walk, entry);
	walk->pinned = false;
	pthread_cond_broadcast(&tree->renames.changed);
	pthread_mutex_unlock(&tree->mutex);
}

void tree_rename_begin(struct tree *tree, struct tree_rename *rename)
{
	assert(rename->from.parent && rename->to.parent);
	pthread_mutex_lock(&tree->mutex);
	while (is_pinned(tree, rename))
		pthread_cond_wait(&tree->renames.changed, &tree->mutex);
	LIST_INSERT_HEAD(&tree->renames.active, rename, entry);
	pthread_mutex_unlock(&tree->mutex);
}

void tree_rename_end(struct tree *tree, struct tree_rename *rename)
{
	pthread_mutex_lock(&tree->mutex);
	uint64_t sequence = ++tree->renames.sequence;
	*bucket_of(tree, rename->from.parent, rename->from.name) = sequence;
	*bucket_of(tree, rename->to.parent, rename->to.name) = sequence;
	LIST_REMOVE(rename, entry);
	pthread_cond_broadcast(&tree->renames.changed);
	pthread_mutex_unlock(&tree->mutex);
}
