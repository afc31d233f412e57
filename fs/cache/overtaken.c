#include "fs/cache/overtaken.h"

#include "core/container_of.h"
#include "core/timing.h"
#include "fs/cache/kernel.h"
#include "support/clock.h"

#include <stdlib.h>

enum { DROP_PATIENCE_MS = 20 };

struct drop {
	struct job job;
	struct cache *cache;
	struct node *node; /* a reference */
	off_t offset, end;
	uint64_t round; /* in which it began */
};

void overtaken_note_read(struct cache *cache, struct node *node, pid_t thread, off_t offset, off_t end)
{
	struct node_reads *reads = &cached_node_of(node)->reads;
	pthread_mutex_lock(&cache->overtakes.mutex);
	bool is_first = !reads->has_any;
	reads->only_thread = is_first || reads->only_thread == thread ? thread : 0;
	reads->offset = is_first ? offset : earlier(reads->offset, offset);
	reads->end = is_first ? end : later(reads->end, end);
	reads->has_any = true;
	pthread_mutex_unlock(&cache->overtakes.mutex);
}

static void run_drop(struct job *job)
{
	struct drop *drop = CONTAINER_OF(job, struct drop, job);
	struct cache *cache = drop->cache;
	if (kernel_invalidate_range(cache, drop->node, drop->offset, drop->end - drop->offset) < 0)
		cache->suspicions++;
	pthread_mutex_lock(&cache->overtakes.mutex);
	cache->overtakes.awaited -= drop->round == cache->overtakes.round;
	pthread_cond_broadcast(&cache->overtakes.dropped);
	pthread_mutex_unlock(&cache->overtakes.mutex);
	node_unref(cache->setup.tree, drop->node);
	free(drop);
}

/* Another thread does it, as the write may have its last page locked until the reply. */
static void start_drop(struct cache *cache, struct node *node, off_t offset, off_t end)
{
	struct drop *drop = malloc(sizeof *drop);
	if (!drop) {
		cache->suspicions++;
		return;
	}
	*drop = (struct drop){ .job.run = run_drop, .cache = cache, .node = node, .offset = offset, .end = end };
	node_ref(cache->setup.tree, node);
	pthread_mutex_lock(&cache->overtakes.mutex);
	cache->overtakes.awaited++;
	drop->round = cache->overtakes.round;
	pthread_mutex_unlock(&cache->overtakes.mutex);
	pool_add(cache->setup.pool, &drop->job);
}

/* A READ for the cache is of whole pages, so bytes that do not meet are in different pages. */
void overtaken_check_write(struct cache *cache, struct node *node, pid_t thread, off_t offset, off_t end)
{
	struct node_reads *reads = &cached_node_of(node)->reads;
	if (!reads->has_any)
		return;
	pthread_mutex_lock(&cache->overtakes.mutex);
	bool are_its_own = thread != 0 && reads->only_thread == thread;
	bool may_be_overtaken = !are_its_own && reads->offset < end && offset < reads->end;
	reads->has_any = false;
	pthread_mutex_unlock(&cache->overtakes.mutex);
	if (may_be_overtaken && *cache->setup.phase < MOUNT_RELEASING)
		start_drop(cache, node, offset, end);
}

/* A drop that hangs is turned into a suspicion once, and then delays no further call. */
void overtaken_await_drops(struct cache *cache)
{
	struct cache_overtakes *overtakes = &cache->overtakes;
	if (overtakes->awaited == 0)
		return;
	cache->setup.expect_wait(cache->setup.context);
	struct timespec deadline = clock_deadline(CLOCK_MONOTONIC, DROP_PATIENCE_MS);
	pthread_mutex_lock(&overtakes->mutex);
	while (overtakes->awaited > 0) {
		if (pthread_cond_clockwait(&overtakes->dropped, &overtakes->mutex, CLOCK_MONOTONIC, &deadline) == 0)
			continue;
		cache->suspicions++;
		overtakes->round++;
		overtakes->awaited = 0;
	}
	pthread_mutex_unlock(&overtakes->mutex);
}
