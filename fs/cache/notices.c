#include "fs/cache/notices.h"

#include "core/key.h"
#include "core/timing.h"

#include <assert.h>

static struct node_notices *notices_of(struct node *node)
{
	return &cached_node_of(node)->notices;
}

static struct notice_bucket *bucket_of(struct cache *cache, uint64_t key_hash)
{
	return &cache->notices.buckets[key_hash % NOTICE_BUCKETS];
}

/* The functions down to notices_each_owed need the pages' mutex. */

static void set_owed(struct cache *cache, struct cached_node *cached, bool owed)
{
	if (cached->notices.is_owed == owed)
		return;
	if (owed) {
		LIST_INSERT_HEAD(&cache->notices.owed, cached, notices.owed_entry);
		cache->notices.owed_count++;
	} else {
		LIST_REMOVE(cached, notices.owed_entry);
		cache->notices.owed_count--;
	}
	cached->notices.is_owed = owed;
}

static void mark_changed(struct cache *cache, struct cached_node *cached)
{
	cached->pages.drops_wanted++;
	set_owed(cache, cached, true);
}

static void distrust(struct cache *cache, struct cached_node *cached)
{
	cached->notices.is_distrusted = true;
	set_owed(cache, cached, true);
}

static void mark_astray(struct cache *cache, struct cached_node *cached)
{
	cached->notices.is_astray = true;
	distrust(cache, cached);
}

/* A file that was opened later is the successor. */
static void lose_name(struct cache *cache, struct cached_node *cached, int64_t made_by_ms)
{
	mark_changed(cache, cached);
	if (cached->notices.opened_ms <= made_by_ms)
		mark_astray(cache, cached);
}

#define FOR_EACH_OPEN_FILE(each, cache)                                                                                \
	for (size_t bucket = 0; bucket < NOTICE_BUCKETS; bucket++)                                                     \
		LIST_FOREACH(each, &(cache)->notices.buckets[bucket].open, notices.bucket_entry)

bool notices_watch(struct cache *cache, struct handle *handle, uint64_t key_hash)
{
	struct cache_notices *all = &cache->notices;
	struct cached_node *cached = cached_node_of(handle->node);
	struct notice_bucket *bucket = bucket_of(cache, key_hash);
	assert(!cached->notices.is_watched);
	uint64_t latest = bucket->latest > all->latest_of_many ? bucket->latest : all->latest_of_many;
	bool was_named = latest > cached->notices.seen || key_hash != cached->notices.key_hash;

	cached->notices.is_watched = true;
	cached->notices.key_hash = key_hash;
	cached->notices.opened_ms = handle->opened_ms;
	LIST_INSERT_HEAD(&bucket->open, cached, notices.bucket_entry);
	/* No refresh has revoked its name since, so the kernel may have an older size. */
	if (latest > all->refreshed || all->latest_unnamed > all->refreshed)
		set_owed(cache, cached, true);
	if (!key_hash)
		distrust(cache, cached);
	/* Such a notice has overtaken this open. */
	bool name_was_lost = bucket->lost_hash == key_hash && handle->opened_ms < bucket->lost_ms;
	if (name_was_lost || handle->opened_ms < all->tree_lost_ms)
		mark_astray(cache, cached);
	return was_named;
}

void notices_unwatch(struct cache *cache, struct node *node)
{
	struct cached_node *cached = cached_node_of(node);
	assert(cached->notices.is_watched);
	LIST_REMOVE(cached, notices.bucket_entry);
	set_owed(cache, cached, false);
	cached->notices.seen = cache->notices.count;
	cached->notices.is_watched = cached->notices.is_distrusted = false;
	cached->notices.is_astray = false;
}

bool notices_each_owed(struct cache *cache, uint64_t revoked_after, void (*visit)(void *context, struct node *node),
		       void *context)
{
	struct cache_notices *all = &cache->notices;
	for (struct cached_node *cached = LIST_FIRST(&all->owed), *next; cached; cached = next) {
		next = LIST_NEXT(cached, notices.owed_entry);
		if (cached->notices.is_distrusted)
			cached->pages.drops_wanted++;
		else
			set_owed(cache, cached, false);
		visit(context, &cached->node);
	}
	bool was_everything = all->latest_everything > all->refreshed;
	all->refreshed = revoked_after;
	return was_everything;
}

void notices_take_everything(struct cache *cache)
{
	struct cache_notices *all = &cache->notices;
	pthread_mutex_lock(&cache->pages.mutex);
	all->latest_everything = all->latest_of_many = ++all->count;
	struct cached_node *cached;
	FOR_EACH_OPEN_FILE(cached, cache)
		mark_changed(cache, cached);
	pthread_mutex_unlock(&cache->pages.mutex);
}

uint64_t notices_count(struct cache *cache)
{
	pthread_mutex_lock(&cache->pages.mutex);
	uint64_t count = cache->notices.count;
	pthread_mutex_unlock(&cache->pages.mutex);
	return count;
}

void notices_take_unnamed(struct cache *cache)
{
	pthread_mutex_lock(&cache->pages.mutex);
	cache->notices.latest_unnamed = ++cache->notices.count;
	struct cached_node *cached;
	FOR_EACH_OPEN_FILE(cached, cache)
		set_owed(cache, cached, true);
	pthread_mutex_unlock(&cache->pages.mutex);
}

void notices_suspect_all(struct cache *cache)
{
	pthread_mutex_lock(&cache->pages.mutex);
	cache->notices.latest_of_many = ++cache->notices.count;
	struct cached_node *cached;
	LIST_FOREACH(cached, &cache->pages.listed, pages.entry)
		cached->pages.drops_wanted++;
	pthread_mutex_unlock(&cache->pages.mutex);
}

void notices_take_file(struct cache *cache, uint64_t key_hash)
{
	struct notice_bucket *bucket = bucket_of(cache, key_hash);
	pthread_mutex_lock(&cache->pages.mutex);
	bucket->latest = ++cache->notices.count;
	struct cached_node *cached;
	LIST_FOREACH(cached, &bucket->open, notices.bucket_entry)
		if (cached->notices.key_hash == key_hash)
			mark_changed(cache, cached);
	pthread_mutex_unlock(&cache->pages.mutex);
}

void notices_take_lost_name(struct cache *cache, uint64_t key_hash, int64_t made_by_ms)
{
	struct notice_bucket *bucket = bucket_of(cache, key_hash);
	pthread_mutex_lock(&cache->pages.mutex);
	bucket->latest = ++cache->notices.count;
	bucket->lost_hash = key_hash;
	bucket->lost_ms = made_by_ms;
	struct cached_node *cached;
	LIST_FOREACH(cached, &bucket->open, notices.bucket_entry)
		if (cached->notices.key_hash == key_hash)
			lose_name(cache, cached, made_by_ms);
	pthread_mutex_unlock(&cache->pages.mutex);
}

/* With no memory to tell, it is taken to be. */
static bool is_below_path(struct cache *cache, struct node *node, const char *ancestor)
{
	char *path = node_volume_path(cache->setup.tree, node);
	bool is_below = !path || key_is_within(path, ancestor);
	free(path);
	return is_below;
}

void notices_take_lost_tree(struct cache *cache, const char *path, int64_t made_by_ms)
{
	struct cache_notices *all = &cache->notices;
	pthread_mutex_lock(&cache->pages.mutex);
	all->latest_of_many = ++all->count;
	all->tree_lost_ms = later(all->tree_lost_ms, made_by_ms);
	struct cached_node *cached;
	FOR_EACH_OPEN_FILE(cached, cache)
		if (is_below_path(cache, &cached->node, path))
			lose_name(cache, cached, made_by_ms);
	pthread_mutex_unlock(&cache->pages.mutex);
}

void notices_distrust(struct cache *cache, struct node *node)
{
	pthread_mutex_lock(&cache->pages.mutex);
	if (notices_of(node)->is_watched)
		distrust(cache, cached_node_of(node));
	struct cached_node *cached;
	if (S_ISDIR(node->type))
		FOR_EACH_OPEN_FILE(cached, cache)
			if (node_is_below(cache->setup.tree, &cached->node, node))
				distrust(cache, cached);
	pthread_mutex_unlock(&cache->pages.mutex);
}

void notices_mark_astray(struct cache *cache, struct node *node)
{
	pthread_mutex_lock(&cache->pages.mutex);
	if (notices_of(node)->is_watched)
		mark_astray(cache, cached_node_of(node));
	pthread_mutex_unlock(&cache->pages.mutex);
}

bool notices_is_astray(struct node *node)
{
	return notices_of(node)->is_astray;
}

void notices_owe_check(struct cache *cache, struct node *node)
{
	pthread_mutex_lock(&cache->pages.mutex);
	if (notices_of(node)->is_watched)
		set_owed(cache, cached_node_of(node), true);
	pthread_mutex_unlock(&cache->pages.mutex);
}
