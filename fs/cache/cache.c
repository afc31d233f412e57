#include "fs/cache/cache.h"

#include "fs/cache/dentries.h"
#include "fs/cache/dirty.h"
#include "fs/cache/gather.h"
#include "fs/cache/kernel.h"
#include "fs/cache/pages.h"
#include "fs/tree/resolve.h"
#include "fs/tree/successor.h"
#include "support/marker.h"

#include <sodium.h>

void cache_init(struct cache *cache, const struct cache_setup *setup)
{
	*cache = (struct cache){
		.setup = *setup,
		.generation = 1,
		.refresh.mutex = PTHREAD_MUTEX_INITIALIZER,
		.access.mutex = PTHREAD_MUTEX_INITIALIZER,
		.pages.mutex = PTHREAD_MUTEX_INITIALIZER,
		.dirty.mutex = PTHREAD_MUTEX_INITIALIZER,
		.gather.mutex = PTHREAD_MUTEX_INITIALIZER,
		.gather.sent = PTHREAD_COND_INITIALIZER,
		.aliases.mutex = PTHREAD_MUTEX_INITIALIZER,
		.overwrites.mutex = PTHREAD_MUTEX_INITIALIZER,
		.overtakes = { .mutex = PTHREAD_MUTEX_INITIALIZER, .dropped = PTHREAD_COND_INITIALIZER },
		.late_errors.mutex = PTHREAD_MUTEX_INITIALIZER,
	};
	dentries_init(cache);
}

/* Only latchfs writes the marker, so on any backing its time is one of the file server's own. */
static void read_server_clock(struct cache *cache)
{
	AUTO_BACKING_FD(root);
	struct stat marker;
	if (backing_fd_of_root(cache->setup.tree, &root) < 0)
		return;
	if (fstatat(root.root->volume_fd, MARKER_NAME, &marker, 0) == 0)
		server_clock_observe(&cache->pages.server_clock, marker.st_ctim);
}

void cache_start(struct cache *cache)
{
	randombytes_buf(cache->aliases.secret, sizeof cache->aliases.secret);
	read_server_clock(cache);
	cache->kernel.is_mounted = true;
}

void cache_free(struct cache *cache)
{
	dentries_free(cache);
	gather_free(cache);
}

void cache_on_discovery(void *context, struct node *node, enum tree_discovery what)
{
	struct cache *cache = context;
	switch (what) {
	case DISCOVERED_NEW_ACCESS:
		kernel_drop_attributes(cache, node);
		break;
	case DISCOVERED_REPLACEMENT:
		pages_note_replaced(cache, node);
		break;
	}
}

int cache_on_moved_name(void *cache, struct node *parent, const char *name)
{
	return dentries_expire_name(cache, parent, name);
}

void cache_note_refreshed(struct handle *handle, uint64_t generation)
{
	cached_handle_of(handle)->refreshed = generation;
}

/* The order keeps a refresh from missing a page that is on its way into the kernel's cache:
 *
 *   READ      lists the file, then reads the generation
 *   refresh   raises the generation, then reads the list
 *
 * So either the refresh finds the file, and its invalidation waits for the READ's locked page, or the READ sees the new
 * generation, and gets past the backing's cache. */
int cache_before_io(struct cache *cache, struct handle *handle)
{
	pages_touch(cache, handle->node);
	uint64_t generation = cache->generation;
	if (cached_handle_of(handle)->refreshed == generation)
		return 0;
	const struct policy *policy = cache->setup.policy;
	AUTO_TURN(turn);
	successor_take_turn(cache->setup.tree, &turn, handle->node, handle->node);
	int r = policy->refresh_file(policy, handle->fd);
	if (r < 0)
		return r;
	cached_handle_of(handle)->refreshed = generation;
	return 0;
}

void cache_after_write(struct cache *cache, struct handle *handle, off_t end)
{
	struct node *node = handle->node;
	dirty_note_write(cache, handle);
	cache->setup.changed(cache->setup.context, node);
	off_t size = node->kernel_size;
	if (size >= 0 && size < end)
		node->kernel_size = end;
	/* A file that was wrongly taken for replaced has two inodes in the kernel, each with its own pages. */
	if (cache->pages.replaced_files > 0)
		cache->suspicions++;
	if (node->privileged)
		kernel_drop_attributes(cache, node); /* the backing may have cleared a set-id bit */
}
