#include "fs/cache/pages.h"

#include "fs/cache/coherent.h"
#include "fs/cache/kernel.h"
#include "fs/cache/notices.h"
#include "fs/cache/uncached.h"
#include "support/clock.h"
#include "support/syscall.h"

#include <assert.h>
#include <fcntl.h>
#include <stdlib.h>

/* A check costs about as much as reading this again. So a small or idle file soon loses its pages, and is then left
 * alone. */
enum { CHECK_COST_BYTES = 16 * 1024 };

/* This and the next two need the mutex. */
static void set_listed(struct cache *cache, struct node *node, bool listed)
{
	struct cached_node *cached = cached_node_of(node);
	if (cached->pages.listed == listed)
		return;
	if (listed) {
		LIST_INSERT_HEAD(&cache->pages.listed, cached, pages.entry);
		cache->pages.listed_count++;
		cached->pages.cached_ms = clock_now_ms();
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

/* Needs the mutex. Where files have no identity, their time of change is the one that programs can set. */
static void observe_clock(struct cache *cache, struct node *node, const struct stat *attributes, bool is_new)
{
	bool is_servers_time = cache->setup.policy->has_identity || is_new;
	if (is_servers_time && node->identity.device == cache->setup.tree->root->identity.device)
		server_clock_observe(&cache->pages.server_clock, attributes->st_ctim);
}

/* Needs the mutex. Another device may have another clock. */
static bool is_unchanged(struct cache *cache, struct node *node, const struct stat *attributes)
{
	static const struct server_clock unknown;
	bool is_on_root_device = node->identity.device == cache->setup.tree->root->identity.device;
	return stamp_proves_unchanged(&pages_of(node)->stamp, is_on_root_device ? &cache->pages.server_clock : &unknown,
				      attributes);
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
	uint64_t renames = cache->setup.tree->renames.sequence;
	uint64_t key_hash = cache->setup.hash_file(cache->setup.context, node);
	if (can_map_for_writing(handle))
		pages->mappers++;

	pthread_mutex_lock(&cache->pages.mutex);
	bool was_closed = pages->opens == 0;
	observe_clock(cache, node, attributes, info->flags & O_CREAT);
	bool file_changed = !is_unchanged(cache, node, attributes);
	bool was_named = was_closed && notices_watch(cache, handle, key_hash);
	if (file_changed || was_named) {
		stamp_renew(&pages->stamp, attributes);
		pages->worth = 0;
		if (pages->was_touched)
			pages->drops_wanted++;
	}
	pages->opens++;
	cached_handle_of(handle)->drops_wanted = pages->drops_wanted;
	/* A coherent file's pages are never stale, unless they are from a time when it was not coherent. */
	info->keep_cache = is_coherent(node) ? !pages->was_touched : pages->drops_wanted == pages->drops_done;
	if (was_closed && info->keep_cache && pages->was_touched) {
		set_listed(cache, node, true);
		pages->touched = true;
	}
	if (info->flags & O_APPEND)
		watch_appender(cache, node);
	pthread_mutex_unlock(&cache->pages.mutex);

	bool may_have_other_keys = attributes->st_nlink > 1 || cache->setup.tree->renames.sequence != renames;
	if (cache->setup.config->keys == KEYS_PATH && may_have_other_keys)
		notices_distrust(cache, node);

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
	notices_unwatch(cache, node);
	set_listed(cache, node, false);
	pages->touched = false;
	pages->error = 0;
	if (pages->replaced)
		cache->pages.replaced_files--;
	pages->replaced = false;
	forget_appender(cache, node);
}

/* Needs the mutex. The kernel drops the pages only after the reply to an open, so a second open must not count on that:
 *
 *   open 1   is answered without FOPEN_KEEP_CACHE
 *   open 2   is answered with it, and reads a stale page
 *   open 1   calls invalidate_inode_pages2
 *
 * Only a read through the first, or its close, proves that the drop is done. */
static void note_open_has_returned(struct handle *handle)
{
	struct node_pages *pages = pages_of(handle->node);
	if (cached_handle_of(handle)->drops_wanted == pages->drops_wanted && !cached_handle_of(handle)->is_uncached)
		pages->drops_done = pages->drops_wanted;
}

void pages_close(struct cache *cache, struct handle *handle, bool opened)
{
	struct node_pages *pages = pages_of(handle->node);
	if (can_map_for_writing(handle))
		pages->mappers--;
	pthread_mutex_lock(&cache->pages.mutex);
	assert(pages->opens > 0);
	if (opened)
		note_open_has_returned(handle);
	pages->opens--;
	if (pages->opens == 0)
		close_last(cache, handle->node);
	pthread_mutex_unlock(&cache->pages.mutex);
}

void pages_touch(struct cache *cache, struct node *node)
{
	struct node_pages *pages = pages_of(node);
	if (pages->touched || is_coherent(node))
		return;
	pthread_mutex_lock(&cache->pages.mutex);
	if (!pages->listed)
		pages->generation = cache->generation;
	set_listed(cache, node, true);
	pages->touched = pages->was_touched = true;
	pthread_mutex_unlock(&cache->pages.mutex);
}

void pages_note_read(struct cache *cache, struct handle *handle, size_t size)
{
	pages_of(handle->node)->was_read = true;
	pages_of(handle->node)->worth += (long long)size;
	if (atomic_exchange(&cached_handle_of(handle)->has_read, true))
		return;
	pthread_mutex_lock(&cache->pages.mutex);
	note_open_has_returned(handle);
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
	pages->worth = 0;
	uint64_t generation = cache->generation;
	unsigned drops_wanted = pages->drops_wanted;
	pthread_mutex_unlock(&cache->pages.mutex);

	int64_t began_ms = clock_now_ms();
	int r = kernel_invalidate(cache, node, 0);
	if (r == 0)
		pages->cached_ms = began_ms;

	pthread_mutex_lock(&cache->pages.mutex);
	if (r < 0)
		pages->touched = pages->listed;
	else if (pages->generation < generation)
		pages->generation = generation;
	if (r == 0 && pages->drops_wanted == drops_wanted)
		pages->drops_done = drops_wanted;
	pages->dropping--;
	if (pages->dropping == 0 && !pages->touched)
		set_listed(cache, node, false);
	pthread_mutex_unlock(&cache->pages.mutex);
	return r;
}

int pages_drop_unless_proven(struct cache *cache, struct node *node, const struct stat *attributes)
{
	struct node_pages *pages = pages_of(node);
	pthread_mutex_lock(&cache->pages.mutex);
	if (attributes)
		observe_clock(cache, node, attributes, false);
	pages->worth -= CHECK_COST_BYTES;
	bool is_proven =
		attributes && pages->drops_wanted == pages->drops_done && is_unchanged(cache, node, attributes);
	bool keeps_them = is_proven && pages->worth > 0;
	bool has_none = !pages->listed && pages->drops_wanted == pages->drops_done;
	if (attributes && !keeps_them)
		stamp_renew(&pages->stamp, attributes);
	/* Until the drop has ended, the new stamp must not vouch for the old pages. */
	if (!keeps_them && !has_none)
		pages->drops_wanted++;
	pthread_mutex_unlock(&cache->pages.mutex);
	return keeps_them || has_none ? 0 : pages_drop(cache, node);
}

/* The invalidation reports success even if its WRITEs fail, so the write handler records their error.
 *
 * After a lazy unmount, the stop can overtake the last release. The kernel has no pages left by then:
 *
 *   close     writes the pages back, sends RELEASE, and ends the connection
 *   stop      sees that end, and allows no more calls to the kernel
 *   RELEASE   publishes, and its invalidation is refused
 */
int pages_write_back(struct cache *cache, struct node *node)
{
	if (!pages_may_be_dirty(node))
		return 0;
	int r = pages_drop(cache, node);
	if (r == -ENOTCONN && !kernel_is_connected(cache))
		r = 0;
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

int pages_each(struct cache *cache, int (*act)(struct cache *, struct node *))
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
		node_ref(cache->setup.tree, &cached->node);
		nodes[count++] = &cached->node;
	}
	pthread_mutex_unlock(&cache->pages.mutex);

	int r = act_and_unref(cache, nodes, count, act);
	free(nodes);
	return r;
}

void pages_each_to_check(struct cache *cache, uint64_t generation, void (*visit)(void *context, struct node *node),
			 void *context)
{
	struct cached_node *cached;
	LIST_FOREACH(cached, &cache->pages.listed, pages.entry)
		if (cached->pages.generation < generation)
			visit(context, &cached->node);
	for (size_t i = 0; i < WATCHED_APPENDERS && cache->pages.appenders[i]; i++)
		visit(context, cache->pages.appenders[i]);
}
