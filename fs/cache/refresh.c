#include "fs/cache/refresh.h"

#include "core/container_of.h"
#include "fs/cache/check.h"
#include "fs/cache/dentries.h"
#include "fs/cache/notices.h"
#include "fs/cache/size.h"
#include "fs/tree/kept.h"

#include <assert.h>
#include <errno.h>

static bool has_reached(struct cache *cache, struct freshness need)
{
	struct freshness reached = { cache->refresh.reached_grants, cache->refresh.reached_suspicions };
	return freshness_covers(reached, need);
}

bool refresh_is_needed(struct cache *cache, struct handle *handle, struct freshness need)
{
	return !has_reached(cache, need) || !size_is_checked(cache, handle->node);
}

/* The generation rises first. From then on, an answer that was read from the backing earlier is not cached, so what is
 * revoked here stays revoked. Kept directories go even earlier, so that no later answer comes through one. */
static int refresh_volume(struct cache *cache, bool suspects_pages)
{
	if (suspects_pages)
		notices_suspect_all(cache);
	uint64_t notices = notices_count(cache);
	trust_end_all(cache->setup.tree);
	uint64_t generation = ++cache->generation;
	int r = dentries_revoke(cache);
	if (r < 0)
		return r;
	return check_open_files(cache, generation, notices);
}

/* Needs the mutex. */
static void requeue(struct refresh *refresh)
{
	assert(refresh->queued);
	LIST_REMOVE(refresh, entry);
	refresh->queued = false;
	pool_add(refresh->cache->setup.pool, &refresh->job);
}

/* Needs the mutex, and lets go of it meanwhile. Those that queued look again: the first that still needs a refresh
 * makes it for the rest. */
static int lead(struct cache *cache)
{
	struct cache_refresh *shared = &cache->refresh;
	struct freshness goal = { shared->wanted_grants, cache->suspicions };
	bool suspects_pages = goal.suspicions > shared->reached_suspicions;
	shared->running = true;
	pthread_mutex_unlock(&shared->mutex);

	int r = refresh_volume(cache, suspects_pages);

	pthread_mutex_lock(&shared->mutex);
	shared->running = false;
	if (r == 0) {
		shared->reached_grants = goal.grants;
		shared->reached_suspicions = goal.suspicions;
	}
	while (!LIST_EMPTY(&shared->queued))
		requeue(LIST_FIRST(&shared->queued));
	return r;
}

/* Needs the mutex, and lets go of it meanwhile. */
static int check_size(struct refresh *refresh)
{
	struct cache_refresh *shared = &refresh->cache->refresh;
	struct node *node = refresh->handle->node;
	cached_node_of(node)->sizing = true;
	pthread_mutex_unlock(&shared->mutex);

	int r = size_check(refresh->cache, refresh->handle);

	pthread_mutex_lock(&shared->mutex);
	cached_node_of(node)->sizing = false;
	for (struct refresh *other = LIST_FIRST(&shared->queued), *next; other; other = next) {
		next = LIST_NEXT(other, entry);
		if (other->handle && other->handle->node == node)
			requeue(other);
	}
	return r;
}

/* Needs the mutex. */
static int queue(struct refresh *refresh)
{
	refresh->queued = true;
	LIST_INSERT_HEAD(&refresh->cache->refresh.queued, refresh, entry);
	return -EINPROGRESS;
}

/* Needs the mutex. One thread at a time refreshes the volume, and one checks each file's size. So however many grants
 * meet a file that hangs, they strand no more threads than that. Returns 0 or -errno, unless it has queued. */
static int work_or_queue(struct refresh *refresh)
{
	struct cache *cache = refresh->cache;
	if (!refresh->withdrawn && !has_reached(cache, refresh->need)) {
		if (cache->refresh.wanted_grants < refresh->need.grants)
			cache->refresh.wanted_grants = refresh->need.grants;
		if (cache->refresh.running)
			return queue(refresh);
		int r = lead(cache);
		if (r < 0)
			return r;
	}
	if (refresh->withdrawn)
		return -ECANCELED;
	if (!refresh->handle)
		return 0;
	if (cached_node_of(refresh->handle->node)->sizing)
		return queue(refresh);
	return check_size(refresh);
}

static void run(struct job *job)
{
	struct refresh *refresh = CONTAINER_OF(job, struct refresh, job);
	struct cache *cache = refresh->cache;
	pthread_mutex_lock(&cache->refresh.mutex);
	int r = work_or_queue(refresh);
	bool queued = refresh->queued;
	pthread_mutex_unlock(&cache->refresh.mutex);
	if (queued)
		return;
	handle_unref(cache->setup.tree, refresh->handle);
	refresh->done(refresh, r);
}

void refresh_prepare(struct refresh *refresh, struct cache *cache, struct handle *handle, struct freshness need,
		     void (*done)(struct refresh *refresh, int result))
{
	assert(need.suspicions <= cache->suspicions);
	/* The caller may have its answer, and close the file, before this ends. */
	if (handle)
		handle_ref(handle);
	*refresh = (struct refresh){ .job.run = run, .cache = cache, .handle = handle, .need = need, .done = done };
}

void refresh_withdraw(struct refresh *refresh)
{
	struct cache *cache = refresh->cache;
	pthread_mutex_lock(&cache->refresh.mutex);
	refresh->withdrawn = true;
	if (refresh->queued)
		requeue(refresh);
	pthread_mutex_unlock(&cache->refresh.mutex);
}
