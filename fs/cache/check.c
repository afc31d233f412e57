#include "fs/cache/check.h"

#include "fs/cache/coherent.h"
#include "fs/cache/gather.h"
#include "fs/cache/notices.h"
#include "fs/cache/pages.h"
#include "fs/cache/size.h"
#include "fs/tree/successor.h"
#include "support/parallel.h"

#include <errno.h>
#include <stdlib.h>

enum { MOST_CHECKING_THREADS = 64 };

struct check {
	struct cache *cache;
	uint64_t generation, notices;
	bool doubts_names;   /* notices of names may have been missed */
	struct node **nodes; /* references */
	size_t count;
	atomic_int error;
};

/* Needs the pages' mutex. */
static void add_file(void *context, struct node *node)
{
	struct check *check = context;
	if (pages_of(node)->checked == check->generation)
		return;
	pages_of(node)->checked = check->generation;
	node_ref(check->cache->setup.tree, node);
	check->nodes[check->count++] = node;
}

static int list_files(struct check *check)
{
	struct cache *cache = check->cache;
	pthread_mutex_lock(&cache->pages.mutex);
	size_t most = cache->notices.owed_count + cache->pages.listed_count + WATCHED_APPENDERS;
	check->nodes = calloc(most, sizeof *check->nodes);
	if (check->nodes) {
		bool missed_notices = notices_each_owed(cache, check->notices, add_file, check);
		check->doubts_names = missed_notices && cache->setup.config->keys == KEYS_PATH;
		pages_each_to_check(cache, check->generation, add_file, check);
	}
	pthread_mutex_unlock(&cache->pages.mutex);
	return check->nodes ? 0 : -ENOMEM;
}

/* With path keys, other hosts' notices would name a file's other links. */
static void distrust_if_linked(struct cache *cache, struct node *node, const struct stat *attributes)
{
	if (cache->setup.config->keys == KEYS_PATH && attributes->st_nlink > 1)
		notices_distrust(cache, node);
}

static int check_through(struct check *check, struct handle *handle)
{
	struct cache *cache = check->cache;
	struct node *node = handle->node;
	bool checks_name = check->doubts_names && !node_was_unlinked(cache->setup.tree, node);
	if (checks_name && !successor_check_name(cache->setup.tree, handle))
		notices_mark_astray(cache, node);
	if (coherence_of(node)->has_token)
		return 0;
	gather_send_file(cache, node);
	struct attributes attributes;
	int measured = successor_stat(cache->setup.tree, handle, &attributes);
	const struct stat *proof = measured == 0 ? &attributes.stat : NULL;
	int dropped = is_coherent(node) ? 0 : pages_drop_unless_proven(cache, node, proof);
	if (measured == 0)
		distrust_if_linked(cache, node, &attributes.stat);
	/* An error here fails no grant, as the file's next use meets it too. */
	(void)size_settle(cache, node, measured, &attributes.stat, check->generation);
	if (dropped < 0 || !size_is_checked(cache, node))
		notices_owe_check(cache, node);
	return dropped;
}

static void check_file(void *context, size_t index)
{
	struct check *check = context;
	struct tree *tree = check->cache->setup.tree;
	struct node *node = check->nodes[index];
	struct handle *handle = handle_latest(tree, node);
	int r = 0;
	if (handle)
		r = check_through(check, handle);
	else if (!is_coherent(node))
		r = pages_drop(check->cache, node);
	if (r < 0)
		check->error = r;
	handle_unref(tree, handle);
	node_unref(tree, node);
}

int check_open_files(struct cache *cache, uint64_t generation, uint64_t notices)
{
	struct check check = { .cache = cache, .generation = generation, .notices = notices };
	int r = list_files(&check);
	if (r < 0)
		return r;
	size_t threads = cache->setup.policy->is_remote ? MOST_CHECKING_THREADS : 1;
	parallel_for(cache->setup.pool, check.count, threads, check_file, &check);
	free(check.nodes);
	return check.error;
}
