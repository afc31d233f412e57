#include "fs/cache/overtaken.h"

#include "core/container_of.h"
#include "core/timing.h"
#include "fs/cache/kernel.h"
#include "support/clock.h"

#include <stdlib.h>

/* A lock call has the suspicions to fall back on, and a read has nothing. */
enum { LOCK_PATIENCE_MS = 20, READ_PATIENCE_MS = 1000 };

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
	cached_node_of(drop->node)->drops.running--;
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
	cached_node_of(node)->drops.running++;
	cached_node_of(node)->drops.latest_ms = clock_awake_ms();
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
	struct timespec deadline = clock_deadline(CLOCK_MONOTONIC, LOCK_PATIENCE_MS);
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

bool overtaken_is_dropping(struct node *node)
{
	return cached_node_of(node)->drops.running > 0;
}

/* The time counts from the drop's start, so one that hangs on a locked page does not delay every later read. */
void overtaken_await_file(struct cache *cache, struct node *node)
{
	if (!overtaken_is_dropping(node))
		return;
	cache->setup.expect_wait(cache->setup.context);
	pthread_mutex_lock(&cache->overtakes.mutex);
	int64_t left_ms = cached_node_of(node)->drops.latest_ms + READ_PATIENCE_MS - clock_awake_ms();
	struct timespec deadline = clock_deadline(CLOCK_MONOTONIC, later(left_ms, 0));
	while (overtaken_is_dropping(node) && pthread_cond_clockwait(&cache->overtakes.dropped, &cache->overtakes.mutex,
								     CLOCK_MONOTONIC, &deadline) == 0)
		;
	pthread_mutex_unlock(&cache->overtakes.mutex);
}
