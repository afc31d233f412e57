#include "fs/cache/path_proof.h"

#include "fs/cache/kernel.h"
#include "fs/tree/steps.h"
#include "support/log.h"

#include <errno.h>
#include <stdlib.h>

static void look_for_link(struct cache *cache, struct node *node, off_t unused)
{
	if (!steps_meet_link(cache->setup.tree, node))
		return;
	cached_node_of(node)->is_below_link = true;
	char *path = node_volume_path(cache->setup.tree, node);
	log_warning("cannot lock %s, as a directory above it has become a symbolic link; open it again",
		    path ? path : "a file");
	free(path);
	node_retire(cache->setup.tree, node); /* or a later file of that path would get this node, and its mark */
}

static bool is_needed(struct cache *cache, struct handle *handle)
{
	const struct policy *policy = cache->setup.policy;
	if (!policy->keeps_directories || !policy->asks_by_path || cached_handle_of(handle)->has_proven_path)
		return false;
	struct node *parent = node_parent(cache->setup.tree, handle->node);
	bool is_in_root = parent == cache->setup.tree->root;
	node_unref(cache->setup.tree, parent);
	return !is_in_root;
}

int path_proof_require(struct cache *cache, struct handle *handle)
{
	if (!is_needed(cache, handle))
		return 0;
	bool has_answered =
		kernel_try_on(cache, handle->node, look_for_link, 0, cache->setup.config->session.timeout_ms);
	if (!has_answered || cached_node_of(handle->node)->is_below_link)
		return -ENOLCK;
	cached_handle_of(handle)->has_proven_path = true;
	return 0;
}
