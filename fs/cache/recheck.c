#include "fs/cache/recheck.h"

#include "fs/tree/resolve.h"
#include "fs/tree/successor.h"
#include "support/clock.h"
#include "support/parallel.h"

#include <errno.h>
#include <stdlib.h>

enum { MOST_RECHECKING_THREADS = 32 };

bool recheck_leads_elsewhere(struct cache *cache, const struct cached_entry *entry, struct node *node, bool if_refused)
{
	struct tree *tree = cache->setup.tree;
	AUTO_BACKING_FD(parent);
	struct attributes attributes;
	int r = resolve_node(tree, NULL, entry->parent, &parent, NULL);
	struct turn turn = { 0 };
	successor_take_turn_on(tree, &turn, entry->parent, entry->name, TURN_BY_NAME);
	if (r == 0)
		r = policy_look_up(cache->setup.policy, parent.fd, entry->name, &attributes);
	turn_end(&turn);
	if (r < 0)
		return r == -EACCES ? if_refused : true;
	return !node_matches(tree, node, &attributes) || !successor_confirm(tree, node, &attributes);
}

struct rechecks {
	struct cache *cache;
	struct cached_entry **entries;
};

/* The tree's node counts, as this host may have removed or renamed the one that the entry was made for. But the kernel
 * may be slow to act on a lookup that has found a file replaced, so such a name is detached all the same. */
static void recheck(struct cache *cache, struct cached_entry *entry)
{
	if (entry->kept_until_ms < clock_awake_ms())
		return;
	struct tree *tree = cache->setup.tree;
	struct node *node = node_child(tree, entry->parent, entry->name);
	bool was_replaced = node && entry->node && node != entry->node && !node_was_unlinked(tree, entry->node);
	entry->has_changed =
		!node || (was_replaced && !S_ISDIR(node->type)) || recheck_leads_elsewhere(cache, entry, node, true);
	node_unref(tree, node);
}

static void recheck_listed(void *context, size_t index)
{
	struct rechecks *rechecks = context;
	recheck(rechecks->cache, rechecks->entries[index]);
}

void recheck_all(struct cache *cache, struct entry_list *names)
{
	size_t count = 0;
	struct cached_entry *entry;
	STAILQ_FOREACH(entry, names, link)
		count++;
	struct rechecks rechecks = { cache, calloc(count + 1, sizeof *rechecks.entries) };
	count = 0;
	STAILQ_FOREACH(entry, names, link) {
		if (!entry->parent)
			continue;
		if (rechecks.entries)
			rechecks.entries[count++] = entry;
		else
			recheck(cache, entry);
	}
	size_t threads = cache->setup.policy->is_remote ? MOST_RECHECKING_THREADS : 1;
	parallel_for(cache->setup.pool, count, threads, recheck_listed, &rechecks);
	free(rechecks.entries);
}
