#include "fs/cache/cache.h"

#include "fs/cache/dentries.h"
#include "fs/cache/dirty.h"
#include "fs/cache/kernel.h"
#include "fs/cache/pages.h"

void cache_init(struct cache *cache, const struct cache_setup *setup)
{
	*cache = (struct cache){
		.setup = *setup,
		.generation = 1,
		.refresh.mutex = PTHREAD_MUTEX_INITIALIZER,
		.pages.mutex = PTHREAD_MUTEX_INITIALIZER,
		.dirty.mutex = PTHREAD_MUTEX_INITIALIZER,
		.late_errors.mutex = PTHREAD_MUTEX_INITIALIZER,
	};
	dentries_init(cache);
}

void cache_free(struct cache *cache)
{
	dentries_free(cache);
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
	off_t size = node->kernel_size;
	if (size >= 0 && size < end)
		node->kernel_size = end;
	/* A file that was wrongly taken for replaced has two inodes in the kernel, each with its own pages. */
	if (cache->pages.replaced_files > 0)
		cache->suspicions++;
	if (node->privileged)
		kernel_drop_attributes(cache, node); /* the backing may have cleared a set-id bit */
}
