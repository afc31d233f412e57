/* Looks cached names up again, where expiring them is not enough or not possible. These wait for the backing. */
#pragma once

#include "fs/cache/cached_entry.h"

/* Whether the entry's name no longer leads to `node`. `if_refused` is the answer if the daemon may not look. */
bool recheck_leads_elsewhere(struct cache *cache, const struct cached_entry *entry, struct node *node, bool if_refused);
/* Sets `has_changed` of those that have a parent. */
void recheck_all(struct cache *cache, struct entry_list *names);
