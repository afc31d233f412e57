/* Unless it says otherwise, a function here needs the tokens' mutex, and may let go of it meanwhile. */
#include "fs/locks/tenure.h"

#include "core/container_of.h"
#include "core/timing.h"
#include "fs/cache/coherent.h"
#include "fs/cache/kernel.h"
#include "fs/cache/notices.h"
#include "fs/cache/own_mount.h"
#include "fs/locks/keys.h"
#include "fs/locks/publish.h"
#include "fs/tree/successor.h"
#include "support/clock.h"
#include "support/log.h"
#include "support/syscall.h"

#include <assert.h>

enum {
	LEAST_HOLD_US = 1000,
	LONGEST_HOLD_US = 50 * 1000,
	BUSY_HOLD_FACTOR = 25,
	LONGEST_BUSY_HOLD_US = 250 * 1000,
};

static pthread_mutex_t *mutex_of(struct token *token)
{
	return &token->locks->tokens.mutex;
}

static void set_state(struct token *token, enum token_state state)
{
	token->state = state;
	token->blocked_ms = 0;
	coherence_of(token->node)->has_token = state == TOKEN_HELD;
	coherence_of(token->node)->is_being_recalled = state == TOKEN_RECALLING;
	token_admit_waiters(token);
	if (token->locks->tokens.is_stopping)
		pthread_cond_broadcast(&token->locks->tokens.changed);
}

static bool is_urgent(const struct token *token)
{
	return token->must_go || token->opens == 0 || token->locks->tokens.is_stopping;
}

static void on_done(struct lock_call *call)
{
	struct token *token = CONTAINER_OF(call, struct token, call);
	pthread_mutex_lock(mutex_of(token));
	token->call_is_pending = false;
	pthread_cond_signal(&token->changed);
	pthread_mutex_unlock(mutex_of(token));
}

/* Needs no mutex. Returns as lock_client_submit does. */
static int submit(struct token *token, enum call_action action)
{
	struct locks *locks = token->locks;
	token->call = (struct lock_call){
		.action = action,
		.lock = { .owner = token->id, .range = WHOLE_FILE, .class = CLASS_TOKEN },
		.handle = token->id,
		.blocking = action == CALL_LOCK,
		.published = PUBLISHED_ALL,
		.done = on_done,
	};
	token->call.lock.mode = action == CALL_LOCK ? MODE_WRITE : MODE_NONE;
	struct file_key *key;
	int r = file_key_begin(locks, token->node, &token->call, NEVER, &key);
	if (r < 0)
		return r;
	r = lock_client_submit(locks->client, &token->call);
	file_key_submitted(locks, key);
	file_key_end(locks, key);
	assert(r != CALL_NEEDS_PUBLISH);
	return r;
}

/* A wait for the token is given up when its last waiter has gone. Returns the call's result. */
static int make_call(struct token *token, enum call_action action)
{
	token->call_is_pending = true;
	pthread_mutex_unlock(mutex_of(token));
	int r = submit(token, action);
	pthread_mutex_lock(mutex_of(token));
	if (r != CALL_PENDING)
		return r;
	bool may_cancel = action == CALL_LOCK;
	while (token->call_is_pending) {
		if (!may_cancel || !TAILQ_EMPTY(&token->waiters)) {
			pthread_cond_wait(&token->changed, mutex_of(token));
			continue;
		}
		may_cancel = false;
		pthread_mutex_unlock(mutex_of(token));
		lock_client_cancel(token->locks->client, &token->call, -ECANCELED);
		pthread_mutex_lock(mutex_of(token));
	}
	return token->call.result;
}

/* Needs no mutex. The guard has begun by now, so a write lock that is not in the mirror yet will arm it itself. */
static int guard_if_writing(struct token *token)
{
	struct locks *locks = token->locks;
	if (!wal_guard_is_due(&token->wal_guard))
		return 0;
	struct lock_call stand_in = { .action = CALL_QUERY };
	struct file_key *key;
	int r = file_key_begin(locks, token->node, &stand_in, NEVER, &key);
	if (r < 0)
		return r;
	bool is_writing = lock_client_holds_write_lock(locks->client, key->text, WAL_WRITE_LOCK);
	file_key_submitted(locks, key);
	file_key_end(locks, key);
	return is_writing ? wal_guard_arm(&token->wal_guard) : 0;
}

/* Needs no mutex. With path keys, other hosts would get another token for a file that one of them has renamed. */
static bool has_lost_its_name(struct token *token)
{
	struct tree *tree = token->locks->tree;
	if (!notices_is_astray(token->node) || node_was_unlinked(tree, token->node))
		return false;
	struct handle *handle = handle_latest(tree, token->node);
	bool has_lost_it = handle && !successor_check_name(tree, handle);
	handle_unref(tree, handle);
	return has_lost_it;
}

/* Needs no mutex. */
static int settle(struct token *token)
{
	struct cache *cache = token->locks->cache;
	if (!cache->kernel.awaits_write_backs)
		own_mount_keep(cache, token->node); /* for the recall's probe */
	int r = coherent_settle_size(cache, token->node);
	if (r == 0)
		r = guard_if_writing(token);
	if (r < 0) {
		char *path = node_volume_path(token->locks->tree, token->node);
		log_error("cannot use the shared memory of %s: %s", path ? path : "a file", strerror(-r));
		free(path);
	}
	return r;
}

/* Needs no mutex. The driver may have stopped waiting for this, and have given the token back. */
static void on_refreshed(struct refresh *refresh, int result)
{
	struct token *token = CONTAINER_OF(refresh, struct token, refresh);
	if (result == 0 && has_lost_its_name(token)) {
		token_note_loss(token, "another host has renamed or removed it");
		result = -EIO;
	}
	pthread_mutex_lock(mutex_of(token));
	if (result == 0 && token->state == TOKEN_REFRESHING) {
		wal_guard_begin(&token->wal_guard);
		set_state(token, TOKEN_SETTLING);
		pthread_mutex_unlock(mutex_of(token));
		result = settle(token);
		pthread_mutex_lock(mutex_of(token));
	}
	token->prepared = result;
	token->is_being_prepared = false;
	pthread_cond_signal(&token->changed);
	pthread_mutex_unlock(mutex_of(token));
}

/* A backing can hang, so this is done on another thread. Returns 0, its error, or -ETIMEDOUT if it is still at work.
 *
 * A stop does not wait for a token that is only requested, so by its grant the pool may have no other thread. */
static int prepare(struct token *token)
{
	if (token->locks->tokens.is_stopping)
		return -ENOLCK;
	struct cache *cache = token->locks->cache;
	struct freshness need = { token->call.refresh, cache->suspicions };
	token->is_being_prepared = true;
	refresh_prepare(&token->refresh, cache, NULL, need, on_refreshed);
	pool_add(&token->locks->tokens.pool, &token->refresh.job);
	struct timespec deadline = clock_deadline(CLOCK_MONOTONIC, token->locks->config->session.timeout_ms);
	while (token->is_being_prepared && !is_urgent(token) &&
	       pthread_cond_clockwait(&token->changed, mutex_of(token), CLOCK_MONOTONIC, &deadline) == 0)
		;
	return token->is_being_prepared ? -ETIMEDOUT : token->prepared;
}

/* The programs that waited must get to use the token, or two hosts could pass it to and fro and do nothing else. So it
 * stays for as long as moving it has cost. A program that keeps locking the file is in the midst of transactions, each
 * of which would otherwise cost several moves, so then it stays for many times as long. */
static int64_t hold_ends_us(const struct token *token, int64_t now_us)
{
	int64_t cost_us = token->served_us - token->granted_us + token->recall_took_us;
	int64_t least_us = earlier(later(cost_us, LEAST_HOLD_US), LONGEST_HOLD_US);
	int64_t longest_us = earlier(BUSY_HOLD_FACTOR * least_us, LONGEST_BUSY_HOLD_US);
	int64_t busy_us = token->is_write_locked ? now_us : token->called_us;
	return earlier(later(token->served_us, busy_us) + least_us, token->served_us + longest_us);
}

static void hold(struct token *token)
{
	while (token->first_uses > 0 && !is_urgent(token))
		pthread_cond_wait(&token->changed, mutex_of(token));
	for (;;) {
		int64_t now_us = clock_awake_us();
		int64_t until_us = hold_ends_us(token, now_us);
		if (now_us >= until_us || is_urgent(token))
			return;
		struct timespec until = { .tv_sec = until_us / 1000000, .tv_nsec = until_us % 1000000 * 1000 };
		pthread_cond_clockwait(&token->changed, mutex_of(token), CLOCK_MONOTONIC, &until);
	}
}

static void take_pages_back(struct token *token)
{
	set_state(token, TOKEN_RECALLING);
	pthread_mutex_unlock(mutex_of(token));
	/* A read(2) past i_size sends no READ, but it does ask for attributes that it does not have. */
	kernel_drop_attributes(token->locks->cache, token->node);
	int r = recall_run(token->recall);
	if (r < 0)
		token_note_lost_stores(token, r);
	pthread_mutex_lock(mutex_of(token));
	set_state(token, TOKEN_PUBLISHING);
	while (token->uses > 0)
		pthread_cond_wait(&token->changed, mutex_of(token));
}

/* Needs no mutex. What a program learns from the mapping must be true of every other file, so this is a release. */
static void publish(struct token *token)
{
	struct locks *locks = token->locks;
	int r = publish_descriptors(locks);
	r = first_error(atomic_exchange(&coherence_of(token->node)->late_error, 0), r);
	if (r < 0)
		token_note_lost_stores(token, r);
	/* Unless the checksum is restored, SQLite rebuilds the index. It must after a failed write to any file, as the
	 * index may name frames that the log lacks. And it must if the index lacks commits:
	 *
	 *   SQLite      commits, which leaves the index's page dirty
	 *   umount -f   aborts the connection
	 *   recall      invalidates the page, and no WRITE comes
	 */
	bool has_no_failure =
		node_locks_of(token->node)->lost_marks == 0 && locks->cache->late_errors.recorded == token->late_errors;
	(void)wal_guard_end(&token->wal_guard, has_no_failure && kernel_is_connected(locks->cache));
}

static void give_back(struct token *token)
{
	int64_t began_us = clock_awake_us();
	take_pages_back(token);
	pthread_mutex_unlock(mutex_of(token));
	publish(token);
	pthread_mutex_lock(mutex_of(token));
	token->recall_took_us = clock_awake_us() - began_us;
	set_state(token, TOKEN_UNLOCKING);
	(void)make_call(token, CALL_UNLOCK); /* it fails only if the token has been lost since its pages came back */
	set_state(token, TOKEN_ABSENT);
}

static void acquire(struct token *token)
{
	token->is_wanted = false;
	token->must_go = false;
	set_state(token, TOKEN_REQUESTED);
	int r = make_call(token, CALL_LOCK);
	if (r < 0) {
		if (r != -ECANCELED)
			token_fail_waiters(token);
		set_state(token, TOKEN_ABSENT);
		return;
	}
	token->granted_us = clock_awake_us();
	token->late_errors = token->locks->cache->late_errors.recorded;
	set_state(token, TOKEN_REFRESHING);
	r = prepare(token);
	if (r == 0) {
		token->served_us = clock_awake_us();
		set_state(token, TOKEN_HELD);
		return;
	}
	if (!token->is_being_prepared)
		token_fail_waiters(token);
	give_back(token);
	/* Otherwise a host whose backing hangs would take the token from the others again and again. */
	while (token->is_being_prepared)
		pthread_cond_wait(&token->changed, mutex_of(token));
}

static bool has_work(const struct token *token)
{
	if (token->state == TOKEN_HELD)
		return token->is_wanted || is_urgent(token);
	return !TAILQ_EMPTY(&token->waiters);
}

static void drive(struct job *job)
{
	struct token *token = CONTAINER_OF(job, struct token, driver);
	pthread_mutex_lock(mutex_of(token));
	while (has_work(token)) {
		if (token->state == TOKEN_ABSENT) {
			acquire(token);
		} else {
			hold(token);
			give_back(token);
		}
	}
	token->has_driver = false;
	token_unlock_or_free(token);
}

void tenure_wake(struct token *token)
{
	if (token->has_driver) {
		pthread_cond_signal(&token->changed);
	} else if (has_work(token)) {
		token->has_driver = true;
		token->driver.run = drive;
		pool_add(&token->locks->tokens.pool, &token->driver);
	}
}
