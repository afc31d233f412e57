/* Starts and stops the mount's lock client, and passes its news on. */
#include "fs/locks/census.h"
#include "fs/locks/changes.h"
#include "fs/locks/describe.h"
#include "fs/locks/fence.h"
#include "fs/locks/holders.h"
#include "fs/locks/keys.h"
#include "fs/locks/loss.h"
#include "fs/locks/marker.h"
#include "fs/locks/onehost.h"
#include "fs/locks/publish.h"
#include "fs/locks/request.h"
#include "fs/locks/tenure.h"
#include "fs/locks/unordered.h"

#include <assert.h>
#include <errno.h>
#include <stdio.h>

enum {
	MOST_PUBLISH_THREADS = 64,
	MOST_KILL_THREADS = 16,
	MOST_TOKEN_THREADS = 1 << 14, /* each request that waits for a token can occupy a driver and strand a sweeper */
};

static void on_describe(void *locks, uint64_t handle, int32_t pid, struct label_buffer *label)
{
	holder_describe(locks, handle, pid, label);
	token_describe(locks, handle, label);
}

static void on_lost(void *locks, const struct held_lock *held, const char *cause)
{
	loss_record(locks, held, cause);
	token_on_loss(locks, held->handle, cause);
}

static void on_onehost(void *locks, const char *key, const char *host)
{
	onehost_explain(locks, key, host);
}

static void on_token_recalled(void *locks, uint64_t handle)
{
	token_note_wanted(locks, handle);
}

static void on_unordered(void *locks, const char *key, const char *path, const char *host)
{
	unordered_explain(locks, key, path, host);
}

static void on_start_describing(void *locks)
{
	describe_soon(locks);
}

static void on_standing_changed(void *locks)
{
	fence_wake(locks);
}

static int on_admit(void *locks, struct lock_call *call)
{
	int r = lock_request_admit(call);
	return r == 0 ? census_note_grant(locks, call) : r;
}

static int on_start_publish(void *locks, const char *key)
{
	return publish_start_key(locks, key);
}

static uint64_t on_check_marker(void *locks)
{
	return marker_start_check(locks);
}

static bool on_changed(void *locks, enum change_kind kind, const char *key, int64_t made_by_ms)
{
	return changes_take(locks, kind, key, made_by_ms);
}

static void on_entered_doubt(void *locks)
{
	tokens_on_doubt(locks);
	publish_start_doubt(locks);
	census_note_doubt(locks);
}

static struct locks *locks_new(const struct locks_setup *setup)
{
	struct cache *cache = setup->cache;
	struct locks *locks = calloc(1, sizeof *locks);
	if (!locks)
		return NULL;
	locks->config = cache->setup.config;
	locks->phase = cache->setup.phase;
	locks->tree = cache->setup.tree;
	locks->cache = cache;
	locks->health = setup->health;
	locks->is_detached = setup->is_detached;
	locks->context = setup->context;
	locks->hooks = (struct lock_client_hooks){
		.context = locks,
		.describe = on_describe,
		.lost = on_lost,
		.onehost = on_onehost,
		.token_recalled = on_token_recalled,
		.unordered = on_unordered,
		.start_describing = on_start_describing,
		.standing_changed = on_standing_changed,
		.admit = on_admit,
		.start_publish = on_start_publish,
		.check_marker = on_check_marker,
		.changed = on_changed,
		.entered_doubt = on_entered_doubt,
	};
	locks->lineages.mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	locks->mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	locks->directories.mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	locks->tokens.mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	locks->tokens.changed = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
	locks->keys_changed = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
	locks->fence_changed = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
	return locks;
}

static int start_threads(struct locks *locks)
{
	const struct filesystem_config *config = locks->config;
	int r = pool_start(&locks->doubt_pool, "doubt", MOST_PUBLISH_THREADS);
	if (r < 0)
		return r;
	r = pool_start(&locks->recall_pool, "recall", MOST_PUBLISH_THREADS);
	if (r < 0)
		return r;
	r = pool_start(&locks->tokens.pool, "token", MOST_TOKEN_THREADS);
	if (r < 0)
		return r;
	if (config->onlost == ONLOST_KILL) {
		r = pool_start(&locks->kill_pool, "kill", MOST_KILL_THREADS);
		if (r < 0)
			return r;
	}
	r = census_start(locks);
	if (r < 0)
		return r;
	r = lock_client_start(&config->session, &config->transport, &locks->hooks, &locks->client);
	if (r < 0)
		return r;
	marker_report_checks(locks);
	return 0;
}

static int await_server(struct locks *locks, char error[ERROR_BYTES])
{
	int r = lock_client_await(locks->client, locks->config->connect_wait_ms, error);
	return r == -ETIMEDOUT && locks->config->connects_in_background ? 0 : r;
}

struct lock_client *locks_client(const struct locks *locks)
{
	return locks->client;
}

int locks_start(const struct locks_setup *setup, struct locks **ret_locks, char error[ERROR_BYTES])
{
	struct locks *locks = locks_new(setup);
	int r = locks ? start_threads(locks) : -ENOMEM;
	if (r < 0)
		explain(error, r, "cannot start the lock client: %s", strerror(-r));
	else
		r = await_server(locks, error);
	if (r == 0) {
		*ret_locks = locks;
		return 0;
	}
	if (locks) {
		health_stop(locks->health);
		if (locks->client)
			lock_client_close(locks->client);
		locks_finish_jobs(locks);
		locks_free(locks);
	}
	return r;
}

void locks_close(struct locks *locks)
{
	assert(*locks->phase >= MOUNT_RELEASING);
	fence_wake(locks);
	health_stop(locks->health);
	lock_client_close(locks->client);
}

void locks_finish_jobs(struct locks *locks)
{
	pool_stop(&locks->tokens.pool);
	pool_stop(&locks->doubt_pool);
	pool_stop(&locks->recall_pool);
	pool_stop(&locks->kill_pool);
}

void locks_free(struct locks *locks)
{
	lock_client_free(locks->client);
	assert(!locks->holders && !locks->keys && !locks->tokens.by_id);
	census_free(locks);
	free(locks);
}
