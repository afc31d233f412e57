#include "fs/tree/name.h"

#include "core/fold.h"

#include <assert.h>
#include <errno.h>
#include <limits.h>
#include <stddef.h>
#include <stdlib.h>

enum { LONGEST_NAME = PATH_MAX };

static_assert(offsetof(struct name, text) == offsetof(struct name, parent) + sizeof(struct node *), "one hash key");

/* The spellings of a name share a hash, so that each can be found from any other. */
static unsigned hash_of(const struct tree *tree, const struct node *parent, const char *text)
{
	char key[sizeof parent + LONGEST_NAME + 1];
	assert(strlen(text) <= LONGEST_NAME);
	char *copy = mempcpy(key, &parent, sizeof parent);
	memcpy(copy, text, strlen(text) + 1);
	if (config_has_spellings(tree->setup.config))
		fold_text(copy);
	unsigned hash;
	HASH_VALUE(key, sizeof parent + strlen(copy), hash);
	return hash;
}

struct name *name_find(struct tree *tree, struct node *parent, const char *text)
{
	char key[sizeof parent + LONGEST_NAME];
	size_t length = strlen(text);
	if (length > LONGEST_NAME)
		return NULL;
	memcpy(mempcpy(key, &parent, sizeof parent), text, length);
	unsigned hash = hash_of(tree, parent, text);
	struct name *name;
	HASH_FIND_BYHASHVALUE(hh, tree->by_name, key, sizeof parent + length, hash, name);
	return name;
}

struct name *name_next_spelling(struct tree *tree, struct node *parent, const char *text, struct name *after)
{
	if (!tree->by_name || strlen(text) > LONGEST_NAME)
		return NULL;
	UT_hash_table *table = tree->by_name->hh.tbl;
	unsigned bucket;
	HASH_TO_BKT(hash_of(tree, parent, text), table->num_buckets, bucket);
	for (UT_hash_handle *next = after ? after->hh.hh_next : table->buckets[bucket].hh_head; next;
	     next = next->hh_next) {
		struct name *name = ELMT_FROM_HH(table, next);
		if (name->parent == parent && fold_texts_are_alike(name->text, text))
			return name;
	}
	return NULL;
}

struct name *name_of(struct node *node)
{
	struct name *name = LIST_FIRST(&node->names);
	return name && !name->gone ? name : NULL;
}

bool name_is_below(struct node *node, const struct node *ancestor)
{
	while (node != ancestor && !LIST_EMPTY(&node->names))
		node = LIST_FIRST(&node->names)->parent;
	return node == ancestor;
}

static struct node *counter_of_links(struct node *node)
{
	return node->origin ? node->origin : node;
}

static void mark_gone(struct tree *tree, struct name *name)
{
	if (name->gone)
		return;
	HASH_DEL(tree->by_name, name);
	counter_of_links(name->node)->links--;
	name->gone = true;
}

/* Returns the parent, whose reference is now the caller's. */
static struct node *destroy(struct tree *tree, struct name *name)
{
	struct node *parent = name->parent;
	mark_gone(tree, name);
	LIST_REMOVE(name, entry);
	free(name);
	return parent;
}

int name_add(struct tree *tree, struct node *node, struct node *parent, const char *text, bool only)
{
	size_t length = strlen(text);
	struct name *name = length <= LONGEST_NAME ? malloc(sizeof *name + length + 1) : NULL;
	if (!name)
		return -ENOMEM;
	*name = (struct name){ .node = node, .parent = parent, .binding = ++tree->bindings };
	memcpy(name->text, text, length + 1);
	unsigned hash = hash_of(tree, parent, text);
	HASH_ADD_KEYPTR_BYHASHVALUE(hh, tree->by_name, (char *)name + offsetof(struct name, parent),
				    sizeof parent + length, hash, name);
	if (!HASH_ADDED(name)) {
		free(name);
		return -ENOMEM;
	}
	parent->references++;
	counter_of_links(node)->links++;
	LIST_INSERT_HEAD(&node->names, name, entry);
	bool keeps_others = !only && !S_ISDIR(node->type);
	for (struct name *old; (old = LIST_NEXT(name, entry)) && (old->gone || !keeps_others);)
		name_release_node(tree, destroy(tree, old), 1);
	return 0;
}

void name_remove(struct tree *tree, struct name *name)
{
	if (LIST_FIRST(&name->node->names) == name && !LIST_NEXT(name, entry))
		mark_gone(tree, name);
	else
		name_release_node(tree, destroy(tree, name), 1);
}

void name_unhash_node(struct tree *tree, struct node *node)
{
	if (node->hashed)
		HASH_DEL(tree->by_identity, node);
	node->hashed = false;
}

/* A directory has one name and no origin, so the recursion is two deep however deep the tree is. */
void name_release_node(struct tree *tree, struct node *node, uint64_t references)
{
	while (node) {
		assert(node->references >= references);
		node->references -= references;
		if (node->references > 0)
			return;
		struct node *parent = NULL;
		while (!LIST_EMPTY(&node->names)) {
			name_release_node(tree, parent, 1);
			parent = destroy(tree, LIST_FIRST(&node->names));
		}
		name_release_node(tree, node->origin, 1);
		name_unhash_node(tree, node);
		LIST_REMOVE(node, entry);
		tree->node_count--;
		free(node->file_handle);
		free(node);
		node = parent;
		references = 1;
	}
}

/* Writes "/TEXT" so that it ends at `end`, and returns where it starts. */
static char *prepend(char *end, const char *text)
{
	size_t length = strlen(text);
	char *start = end - length - 1;
	*start = '/';
	memcpy(start + 1, text, length); /* NOLINT(bugprone-not-null-terminated-result): the rest follows */
	return start;
}

static struct name *name_below(const struct node *top, struct node *node)
{
	return node == top ? NULL : LIST_FIRST(&node->names);
}

/* PREFIX/DIR/DIR[/LEAF] from `top`, or NULL if memory is short. */
static char *join(const char *prefix, const struct node *top, struct node *node, const char *leaf)
{
	size_t prefix_length = strlen(prefix), length = prefix_length + (leaf ? 1 + strlen(leaf) : 0);
	for (struct name *name = name_below(top, node); name; name = name_below(top, name->parent))
		length += 1 + strlen(name->text);
	char *path = malloc(length + 1);
	if (!path)
		return NULL;
	memcpy(path, prefix, prefix_length + 1);
	char *start = path + length;
	*start = '\0';
	if (leaf)
		start = prepend(start, leaf);
	for (struct name *name = name_below(top, node); name; name = name_below(top, name->parent))
		start = prepend(start, name->text);
	assert(start == path + prefix_length);
	return path;
}

char *name_path_from(const struct node *ancestor, struct node *node)
{
	return join(".", ancestor, node, NULL);
}

char *node_child_volume_path(struct tree *tree, struct node *parent, const char *name)
{
	pthread_mutex_lock(&tree->mutex);
	char *path = join(tree->setup.config->subdirectory, tree->root, parent, name);
	pthread_mutex_unlock(&tree->mutex);
	return path;
}

char *node_volume_path(struct tree *tree, struct node *node)
{
	bool is_volume_root = node == tree->root && !*tree->setup.config->subdirectory;
	return is_volume_root ? strdup("/") : node_child_volume_path(tree, node, NULL);
}

/* With no identity to check, the last known path through a directory that is gone would lead into its successor. */
bool name_leads_to(struct tree *tree, struct node *node)
{
	if (tree->setup.policy->has_identity)
		return node == tree->root || name_of(node);
	while (node != tree->root && name_of(node))
		node = name_of(node)->parent;
	return node == tree->root;
}

int node_backing_path(struct tree *tree, struct node *node, char **ret_path)
{
	pthread_mutex_lock(&tree->mutex);
	bool named = name_leads_to(tree, node);
	*ret_path = named ? name_path_from(tree->root, node) : NULL;
	pthread_mutex_unlock(&tree->mutex);
	if (!named)
		return -ESTALE;
	return *ret_path ? 0 : -ENOMEM;
}

bool node_has_name(struct tree *tree, struct node *node)
{
	pthread_mutex_lock(&tree->mutex);
	bool named = name_leads_to(tree, node);
	pthread_mutex_unlock(&tree->mutex);
	return named;
}
