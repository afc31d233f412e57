#include "fs/locks/spellings.h"

#include "core/key.h"
#include "fs/cache/kernel.h"
#include "fs/cache/notices.h"
#include "fs/locks/keys.h"
#include "fs/tree/spelling.h"

#include <stdlib.h>

/* The next grant refreshes, even if no other host has had the lock. */
static void suspect_everything(struct locks *locks)
{
	notices_take_everything(locks->cache);
	locks->cache->suspicions++;
}

/* Takes over `path`, which may be NULL. If it cannot tell, it finds none and suspects everything. */
static struct spelled_nodes find_nodes(struct locks *locks, char *path)
{
	struct spelled_nodes found = { 0 };
	if (!path || spelling_find_nodes(locks->tree, path, &found) < 0)
		suspect_everything(locks);
	free(path);
	return found;
}

/* The kernel may remember a closed file for long, so that must not cost a refresh at every lock. */
static void outdate(struct locks *locks, struct node *other)
{
	notices_take_file(locks->cache, locks_hash_file(locks, other));
	kernel_drop_attributes(locks->cache, other);
	if (node_is_open(locks->tree, other))
		locks->cache->suspicions++;
}

void spellings_note_changed_file(struct locks *locks, struct node *node)
{
	if (!config_has_spellings(locks->config) || node == locks->tree->root)
		return;
	struct spelled_nodes found = find_nodes(locks, node_volume_path(locks->tree, node));
	for (size_t i = 0; i < found.count; i++) {
		if (found.nodes[i] != node)
			outdate(locks, found.nodes[i]);
		node_unref(locks->tree, found.nodes[i]);
	}
}

/* A node that is in use is left to the refresh: after a rename that changed only the case, it has the file still. */
void spellings_note_lost_name(struct locks *locks, struct node *parent, const char *name)
{
	if (!config_has_spellings(locks->config))
		return;
	struct spelled_nodes found = find_nodes(locks, node_child_volume_path(locks->tree, parent, name));
	struct node *successor = node_child(locks->tree, parent, name);
	for (size_t i = 0; i < found.count; i++) {
		struct node *other = found.nodes[i];
		if (other != successor) {
			if (!S_ISDIR(other->type) && !node_is_open(locks->tree, other))
				node_retire(locks->tree, other);
			suspect_everything(locks);
		}
		node_unref(locks->tree, other);
	}
	node_unref(locks->tree, successor);
}

void spellings_each_other_key(struct locks *locks, const char *key, void (*visit)(void *context, const char *key),
			      void *context)
{
	if (!config_has_spellings(locks->config))
		return;
	struct spelled_nodes found = find_nodes(locks, key_path(key));
	for (size_t i = 0; i < found.count; i++) {
		char *other = NULL;
		if (file_key_name(locks, found.nodes[i], &other) < 0)
			suspect_everything(locks);
		else if (strcmp(other, key) != 0)
			visit(context, other);
		free(other);
		node_unref(locks->tree, found.nodes[i]);
	}
}
