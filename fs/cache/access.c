#include "fs/cache/access.h"

#include "fs/backing/intent.h"
#include "fs/tree/kept.h"
#include "fs/tree/resolve.h"
#include "support/clock.h"

static bool is_worth_it(const struct cache *cache, const struct node *node)
{
	return S_ISDIR(node->type) && cache->setup.policy->keeps_directories;
}

static struct known_access *slot_of(struct cache *cache, const struct node *node)
{
	return &cache->access.slots[node->identity.inode % ACCESS_SLOTS];
}

void access_remember(struct cache *cache, const struct node *node, struct trust trust, const struct stat *attributes)
{
	if (!is_worth_it(cache, node))
		return;
	pthread_mutex_lock(&cache->access.mutex);
	struct known_access *slot = slot_of(cache, node);
	if (trust.began_ms > slot->changed_ms) {
		slot->node = node;
		slot->found_ms = node->found_ms;
		slot->trust = trust;
		slot->mode = attributes->st_mode;
		slot->uid = attributes->st_uid;
		slot->gid = attributes->st_gid;
	}
	pthread_mutex_unlock(&cache->access.mutex);
}

/* The time keeps out an answer from before the change that is still on its way. */
void access_forget(struct cache *cache, const struct node *node)
{
	if (!is_worth_it(cache, node))
		return;
	pthread_mutex_lock(&cache->access.mutex);
	*slot_of(cache, node) = (struct known_access){ .changed_ms = clock_now_ms() };
	pthread_mutex_unlock(&cache->access.mutex);
}

static bool recall_from_backing(struct cache *cache, fuse_req_t request, struct node *node, struct stat *ret_attributes)
{
	const struct policy *policy = cache->setup.policy;
	if (!policy->has_attribute_cache)
		return false;
	AUTO_BACKING_FD(directory);
	struct attributes attributes;
	if (resolve_node_as_known(cache->setup.tree, request, node, false, &directory) < 0)
		return false;
	if (policy->recall(policy, directory.fd, &attributes) < 0)
		return false;
	*ret_attributes = attributes.stat;
	node_present(cache->setup.tree, node, ret_attributes);
	return true;
}

bool access_recall(struct cache *cache, fuse_req_t request, struct node *node, struct stat *ret_attributes)
{
	if (!is_worth_it(cache, node))
		return false;
	pthread_mutex_lock(&cache->access.mutex);
	struct known_access known = *slot_of(cache, node);
	pthread_mutex_unlock(&cache->access.mutex);
	bool is_this_nodes = known.node == node && known.found_ms == node->found_ms;
	if (!is_this_nodes || !trust_holds(cache->setup.tree, known.trust))
		return false;
	if (!intent_shows_no_attributes(fuse_req_ctx(request)->pid))
		return recall_from_backing(cache, request, node, ret_attributes);
	node_recall(cache->setup.tree, node, ret_attributes);
	ret_attributes->st_mode = known.mode;
	ret_attributes->st_uid = known.uid;
	ret_attributes->st_gid = known.gid;
	return true;
}
