#include "fs/cache/alias.h"

#include <inttypes.h>
#include <stdio.h>

/* A file always gets the same name, so the kernel keeps one dentry for it, and checks that with no directory locked. */
void alias_add(struct cache *cache, struct alias *alias, struct node *node)
{
	const uint64_t *secret = cache->aliases.secret;
	alias->node = node;
	(void)snprintf(alias->name, sizeof alias->name, ".latchfs.%016" PRIx64 "%016" PRIx64, secret[0],
		       secret[1] ^ node_id(cache->setup.tree, node));
	pthread_mutex_lock(&cache->aliases.mutex);
	LIST_INSERT_HEAD(&cache->aliases.list, alias, entry);
	cache->aliases.count++;
	pthread_mutex_unlock(&cache->aliases.mutex);
}

void alias_remove(struct cache *cache, struct alias *alias)
{
	pthread_mutex_lock(&cache->aliases.mutex);
	LIST_REMOVE(alias, entry);
	cache->aliases.count--;
	pthread_mutex_unlock(&cache->aliases.mutex);
}

struct node *alias_find(struct cache *cache, const char *name)
{
	if (cache->aliases.count == 0)
		return NULL;
	pthread_mutex_lock(&cache->aliases.mutex);
	const struct alias *alias = LIST_FIRST(&cache->aliases.list);
	while (alias && strcmp(alias->name, name) != 0)
		alias = LIST_NEXT(alias, entry);
	struct node *node = alias ? alias->node : NULL;
	if (node)
		node_ref(cache->setup.tree, node);
	pthread_mutex_unlock(&cache->aliases.mutex);
	return node;
}
