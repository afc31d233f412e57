#include "fs/cache/listing.h"

#include "fs/cache/pages.h"
#include "fs/tree/kept.h"
#include "support/clock.h"

#include <fcntl.h>

enum { SAME_CALL_MS = 10 };

static bool is_unchanged(struct cache *cache, struct node *node, const struct stat *attributes)
{
	pthread_mutex_lock(&cache->pages.mutex);
	bool unchanged = stamp_proves_unchanged(&pages_of(node)->stamp, &cache->pages.server_clock, attributes);
	pthread_mutex_unlock(&cache->pages.mutex);
	return unchanged;
}

/* The drop comes first, so that the new stamp never vouches for the old listing. */
static void drop_and_stamp(struct cache *cache, struct handle *handle, const struct stat *attributes)
{
	if (posix_fadvise(handle->fd, 0, 0, POSIX_FADV_DONTNEED) != 0)
		return;
	struct stamp *stamp = &pages_of(handle->node)->stamp;
	pthread_mutex_lock(&cache->pages.mutex);
	stamp_renew(stamp, attributes);
	stamp->has_fine_clock = attributes->st_ctim.tv_nsec != 0;
	pthread_mutex_unlock(&cache->pages.mutex);
}

void listing_open(struct cache *cache, struct handle *handle)
{
	const struct policy *policy = cache->setup.policy;
	bool has_roots_clock = handle->node->identity.device == cache->setup.tree->root->identity.device;
	if (!policy->has_attribute_cache || !policy->checks_opens || !has_roots_clock)
		return;
	struct attributes attributes;
	if (policy_identify(policy, handle->fd, &attributes) < 0)
		return;
	if (is_unchanged(cache, handle->node, &attributes.stat))
		cached_handle_of(handle)->listed_until_ms = clock_now_ms() + SAME_CALL_MS;
	else
		drop_and_stamp(cache, handle, &attributes.stat);
}

bool listing_is_current(struct cache *cache, struct handle *handle)
{
	bool is_soon_enough = clock_now_ms() < cached_handle_of(handle)->listed_until_ms;
	return is_soon_enough && trust_holds(cache->setup.tree, handle->trust);
}
