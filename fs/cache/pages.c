#include "fs/cache/pages.h"

#include "fs/cache/kernel.h"
#include "fs/cache/uncached.h"
#include "support/syscall.h"

#include <assert.h>
#include <fcntl.h>
#include <stdlib.h>
#include <time.h>

enum { COARSEST_TIMESTAMP_S = 2, STAMP_TOO_RECENT = 0 };

/* This and the next two need the mutex. */
static void set_listed(struct cache *cache, struct node *node, bool listed)
{
	struct cached_node *cached = cached_node_of(node);
	if (cached->pages.listed == listed)
		return;
	if (listed) {
		LIST_INSERT_HEAD(&cache->pages.listed, cached, pages.entry);
		cache->pages.listed_count++;
	} else {
		LIST_REMOVE(cached, pages.entry);
		cache->pages.listed_count--;
	}
	cached->pages.listed = listed;
}

static void forget_appender(struct cache *cache, const struct node *node)
{
	struct node **appenders = cache->pages.appenders;
	size_t kept = 0;
	for (size_t i = 0; i < WATCHED_APPENDERS; i++)
		if (appenders[i] != node)
			appenders[kept++] = appenders[i];
	if (kept < WATCHED_APPENDERS)
		appenders[kept] = NULL;
}

static void watch_appender(struct cache *cache, struct node *node)
{
	struct node **appenders = cache->pages.appenders;
	forget_appender(cache, node);
	memmove(appenders + 1, appenders, (WATCHED_APPENDERS - 1) * sizeof *appenders);
	appenders[0] = node;
}

/* Stands for the file's contents. A second change within one tick of the backing's clock would leave it the same. */
static uint64_t stamp_of(const struct stat *attributes)
{
	if (time(NULL) - attributes->st_ctim.tv_sec <= COARSEST_TIMESTAMP_S)
		return STAMP_TOO_RECENT;
	uint64_t changed_ns = (uint64_t)attributes->st_ctim.tv_sec * 1000000000 + attributes->st_ctim.tv_nsec;
	return changed_ns + (uint64_t)attributes->st_size;
}

static bool can_map_for_writing(const struct handle *handle)
{
	return (handle->flags & O_ACCMODE) == O_RDWR;
}

void pages_open(struct cache *cache, struct handle *handle, const struct stat *attributes, struct fuse_file_info *info)
{
	struct node *node = handle->node;
	struct node_pages *pages = pages_of(node);
	assert(S_ISREG(node->type));
	uint64_t stamp = stamp_of(attributes);
	if (can_map_for_writing(handle))
		pages->mappers++;

	pthread_mutex_lock(&cache->pages.mutex);
	bool was_closed = pages->opens == 0;
	bool file_changed = stamp == STAMP_TOO_RECENT || stamp != pages->stamp;
	bool missed_refresh = was_closed && pages->generation != cache->generation; /* refreshes skip closed files */
	if (file_changed || missed_refresh)
		pages->drops_wanted++;
	pages->opens++;
	pages->stamp = stamp;
	cached_handle_of(handle)->drops_wanted = pages->drops_wanted;
	info->keep_cache = pages->drops_wanted == pages->drops_done;
	if (was_closed && info->keep_cache) {
		set_listed(cache, node, true);
		pages->touched = true;
	}
	if (info->flags & O_APPEND)
		watch_appender(cache, node);
	pthread_mutex_unlock(&cache->pages.mutex);

	/* The earlier descriptors may be those of a file that this one has replaced unnoticed. They would fill the
	 * pages that the two share with the old file's bytes. */
	bool may_be_successor = !was_closed && file_changed && !cache->setup.policy->has_identity;
	bool is_read_only = (handle->flags & O_ACCMODE) == O_RDONLY;
	info->direct_io = may_be_successor && is_read_only && cache->kernel.maps_uncached;
	uncached_open(cache, handle, info);
}

/* Needs the mutex. */
static void close_last(struct cache *cache, struct node *node)
{
	struct node_pages *pages = pages_of(node);
	bool has_no_pages = !pages->listed;
	if (has_no_pages)
		pages->generation = cache->generation;
	set_listed(cache, node, false);
	pages->touched = false;
	pages->error = 0;
	if (pages->replaced)
		cache->pages.replaced_files--;
	pages->replaced = false;
	forget_appender(cache, node);
}

/* The kernel drops the pages only after the reply to an open, so a second open must not count on that:
 *
 *   open 1   is answered without FOPEN_KEEP_CACHE
 *   open 2   is answered with it, and reads a stale page
 *   open 1   calls invalidate_inode_pages2
 *
 * Only the close of the first proves that the drop is done. */
void pages_close(struct cache *cache, struct handle *handle, bool opened)
{
	struct node_pages *pages = pages_of(handle->node);
	if (can_map_for_writing(handle))
		pages->mappers--;
	pthread_mutex_lock(&cache->pages.mutex);
	assert(pages->opens > 0);
	if (opened && cached_handle_of(handle)->drops_wanted == pages->drops_wanted)
		pages->drops_done = pages->drops_wanted;
	pages->opens--;
	if (pages->opens == 0)
		close_last(cache, handle->node);
	pthread_mutex_unlock(&cache->pages.mutex);
}

void pages_touch(struct cache *cache, struct node *node)
{
	struct node_pages *pages = pages_of(node);
	if (pages->touched)
		return;
	pthread_mutex_lock(&cache->pages.mutex);
	if (!pages->listed)
		pages->generation = cache->generation;
	set_listed(cache, node, true);
	pages->touched = true;
	pthread_mutex_unlock(&cache->pages.mutex);
}

void pages_note_append(struct cache *cache, struct handle *handle)
{
	uint64_t generation = cache->generation;
	if (atomic_exchange(&cached_handle_of(handle)->appended, generation) == generation)
		return;
	pthread_mutex_lock(&cache->pages.mutex);
	watch_appender(cache, handle->node);
	pthread_mutex_unlock(&cache->pages.mutex);
}

void pages_note_replaced(struct cache *cache, struct node *node)
{
	if (cache->setup.policy->has_identity)
		return; /* then it is no guess */
	struct node_pages *pages = pages_of(node);
	pthread_mutex_lock(&cache->pages.mutex);
	if (pages->opens > 0 && !pages->replaced) {
		pages->replaced = true;
		cache->pages.replaced_files++;
	}
	pthread_mutex_unlock(&cache->pages.mutex);
}

bool pages_may_be_dirty(struct node *node)
{
	const struct node_pages *pages = pages_of(node);
	return (pages->mappers > 0 && pages->listed) || pages->error;
}

/* The node stays listed until the drop has ended, so that no refresh or publish takes it for done. A page that is
 * read meanwhile may have been missed, and sets `touched` again. */
int pages_drop(struct cache *cache, struct node *node)
{
	struct node_pages *pages = pages_of(node);
	pthread_mutex_lock(&cache->pages.mutex);
	pages->touched = false;
	pages->dropping++;
	uint64_t generation = cache->generation;
	pthread_mutex_unlock(&cache->pages.mutex);

	int r = kernel_invalidate(cache, node, 0);

	pthread_mutex_lock(&cache->pages.mutex);
	if (r < 0)
		pages->touched = pages->listed;
	else if (pages->generation < generation)
		pages->generation = generation;
	pages->dropping--;
	if (pages->dropping == 0 && !pages->touched)
		set_listed(cache, node, false);
	pthread_mutex_unlock(&cache->pages.mutex);
	return r;
}

/* The invalidation reports success even if its WRITEs fail, so the write handler records their error. */
int pages_write_back(struct cache *cache, struct node *node)
{
	if (!pages_may_be_dirty(node))
		return 0;
	int r = pages_drop(cache, node);
	return first_error(atomic_exchange(&pages_of(node)->error, 0), r);
}

static int act_and_unref(struct cache *cache, struct node **nodes, size_t count,
			 int (*act)(struct cache *, struct node *))
{
	int result = 0;
	for (size_t i = 0; i < count; i++) {
		result = first_error(result, act(cache, nodes[i]));
		node_unref(cache->setup.tree, nodes[i]);
	}
	return result;
}

int pages_each_older_than(struct cache *cache, uint64_t generation, int (*act)(struct cache *, struct node *))
{
	pthread_mutex_lock(&cache->pages.mutex);
	struct node **nodes = calloc(cache->pages.listed_count + 1, sizeof *nodes);
	if (!nodes) {
		pthread_mutex_unlock(&cache->pages.mutex);
		return -ENOMEM;
	}
	size_t count = 0;
	struct cached_node *cached;
	LIST_FOREACH(cached, &cache->pages.listed, pages.entry) {
		if (cached->pages.generation >= generation)
			continue;
		node_ref(cache->setup.tree, &cached->node);
		nodes[count++] = &cached->node;
	}
	pthread_mutex_unlock(&cache->pages.mutex);

	int r = act_and_unref(cache, nodes, count, act);
	free(nodes);
	return r;
}

int pages_each_appender(struct cache *cache, int (*act)(struct cache *, struct node *))
{
	struct node *nodes[WATCHED_APPENDERS];
	size_t count = 0;
	pthread_mutex_lock(&cache->pages.mutex);
	for (; count < WATCHED_APPENDERS && cache->pages.appenders[count]; count++) {
		nodes[count] = cache->pages.appenders[count];
		node_ref(cache->setup.tree, nodes[count]);
	}
	pthread_mutex_unlock(&cache->pages.mutex);
	return act_and_unref(cache, nodes, count, act);
}
