/* A second name for an open file, so that the daemon can stat it through the mount when no path leads there: another
 * host has renamed or removed it, or the backing keeps root out of its directory.
 *
 * The name is in the mount's root, cannot be guessed, is never listed, and leads nowhere except during that stat. */
#pragma once

#include "fs/cache/cache.h"

enum { ALIAS_NAME_BYTES = 48 };

struct alias {
	struct node *node; /* the caller keeps a reference */
	char name[ALIAS_NAME_BYTES];
	LIST_ENTRY(alias) entry; /* the aliases' mutex */
};

void alias_add(struct cache *cache, struct alias *alias, struct node *node);
void alias_remove(struct cache *cache, struct alias *alias);

/* For a lookup in the root. Returns a new reference, or NULL. */
struct node *alias_find(struct cache *cache, const char *name);
