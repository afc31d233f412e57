/* Which requests may use a token in each of its states, and how the others wait. */
#include "core/timing.h"
#include "fs/cache/coherent.h"
#include "fs/locks/tenure.h"
#include "fs/locks/verdict.h"
#include "support/clock.h"

#include <assert.h>
#include <errno.h>

enum { REFILL_PATIENCE_MS = 100 };

static bool is_read(const struct token_use *use)
{
	return use->purpose == USE_FILL_PAGES || use->purpose == USE_LOOK;
}

/* The functions down to leave need the tokens' mutex. */

/* A write-back is what the recall waits for. A truncation holds write-backs up until its reply. And a write(2) may
 * have a page locked, or may have put its bytes in one that is about to be written back. */
static bool may_use_during_recall(struct token *token, struct token_use *use)
{
	switch (use->purpose) {
	case USE_WRITE_BACK:
		return true;
	case USE_TRUNCATE:
	case USE_WRITE_PAGES:
		if (!recall_extend(token->recall, use->read.pages))
			return false;
		use->extends_recall = !page_run_is_empty(use->read.pages);
		return true;
	default:
		return false;
	}
}

/* Returns whether it has been let in. */
static bool try_to_admit(struct token *token, struct token_use *use)
{
	if (token->state == TOKEN_HELD || (token->state == TOKEN_SETTLING && !is_read(use)))
		recall_note_given(token->recall, use->read.pages);
	else if (token->state != TOKEN_RECALLING || !may_use_during_recall(token, use))
		return false;
	token->uses++;
	token->first_uses += use->has_waited;
	return true;
}

static void begin_wait(struct token *token, struct token_use *use)
{
	use->is_waiting = use->has_waited = true;
	TAILQ_INSERT_TAIL(&token->waiters, use, entry);
	coherence_of(token->node)->waiters++;
	if (use->purpose == USE_FILL_PAGES)
		recall_begin_wait(token->recall, &use->read);
	if (token->state == TOKEN_ABSENT)
		tenure_wake(token);
}

static void end_wait(struct token *token, struct token_use *use, int result)
{
	assert(use->is_waiting);
	use->is_waiting = false;
	use->result = result;
	TAILQ_REMOVE(&token->waiters, use, entry);
	coherence_of(token->node)->waiters--;
	if (use->purpose == USE_FILL_PAGES)
		recall_end_wait(token->recall, &use->read);
}

/* They are let in here and not as they wake, so that no recall can come between. */
void token_admit_waiters(struct token *token)
{
	bool has_any = false;
	for (struct token_use *use = TAILQ_FIRST(&token->waiters), *next; use; use = next) {
		next = TAILQ_NEXT(use, entry);
		if (!try_to_admit(token, use))
			continue;
		end_wait(token, use, 0);
		has_any = true;
	}
	if (has_any)
		pthread_cond_broadcast(&token->admitted);
}

void token_fail_waiters(struct token *token)
{
	while (!TAILQ_EMPTY(&token->waiters))
		end_wait(token, TAILQ_FIRST(&token->waiters), -EIO);
	pthread_cond_broadcast(&token->admitted);
}

static bool may_wait(const struct token *token)
{
	return !token->locks->tokens.is_stopping && node_locks_of(token->node)->lost_marks == 0;
}

/* A fault could only die of it, and a write may have pages in the cache already. */
static bool has_waited_enough(const struct token *token, const struct token_use *use, int64_t began_ms)
{
	bool can_fail = use->purpose == USE_LOOK || use->purpose == USE_TRUNCATE;
	int64_t waited_ms = clock_now_ms() - later(began_ms, token->blocked_ms);
	return can_fail && token->blocked_ms && waited_ms >= token->locks->config->session.timeout_ms;
}

/* Returns 0 to go on waiting, or the use's error. */
static int reason_to_stop(const struct token *token, const struct token_use *use, bool is_dying, int64_t began_ms)
{
	if (is_dying)
		return -EINTR;
	if (!may_wait(token))
		return -EIO;
	return has_waited_enough(token, use, began_ms) ? -EBUSY : 0;
}

static void leave(struct token *token, const struct token_use *use)
{
	assert(token->uses > 0);
	token->uses--;
	token->first_uses -= use->has_waited;
	bool was_last_to_wait = use->has_waited && token->first_uses == 0;
	if (was_last_to_wait)
		token->served_us = clock_awake_us();
	if (was_last_to_wait || token->state == TOKEN_PUBLISHING)
		pthread_cond_signal(&token->changed);
}

static void on_interrupt(fuse_req_t request, void *context)
{
	struct token_use *use = context;
	pthread_mutex_t *mutex = &use->token->locks->tokens.mutex;
	pthread_mutex_lock(mutex);
	use->signals.interrupted = true;
	pthread_cond_broadcast(&use->token->admitted);
	pthread_mutex_unlock(mutex);
}

static int await_admission(struct token *token, struct token_use *use, fuse_req_t request)
{
	struct cache *cache = token->locks->cache;
	pthread_mutex_t *mutex = &token->locks->tokens.mutex;
	cache->setup.expect_wait(cache->setup.context);
	signal_watch_begin(&use->signals, fuse_req_ctx(request)->pid, use->purpose == USE_FILL_PAGES);
	int64_t began_ms = clock_now_ms();
	fuse_req_interrupt_func(request, on_interrupt, use);
	pthread_mutex_lock(mutex);
	while (use->is_waiting) {
		pthread_mutex_unlock(mutex);
		bool is_dying = signal_watch_is_fatal(&use->signals);
		struct timespec until =
			clock_deadline(CLOCK_MONOTONIC, later(use->signals.poll_ms - clock_now_ms(), 0));
		pthread_mutex_lock(mutex);
		int r = reason_to_stop(token, use, is_dying, began_ms);
		if (use->is_waiting && r < 0) {
			end_wait(token, use, r);
			tenure_wake(token);
		} else if (use->is_waiting) {
			pthread_cond_clockwait(&token->admitted, mutex, CLOCK_MONOTONIC, &until);
		}
	}
	int result = use->result;
	pthread_mutex_unlock(mutex);
	fuse_req_interrupt_func(request, NULL, NULL);
	return result;
}

/* After doubt it waits though the token is still held, which the driver is about to change. */
static int enter(struct token *token, struct token_use *use, fuse_req_t request, bool follows_doubt)
{
	pthread_mutex_lock(&token->locks->tokens.mutex);
	if (follows_doubt) {
		leave(token, use);
		token->must_go = true;
		tenure_wake(token);
	}
	bool is_admitted = !follows_doubt && try_to_admit(token, use);
	bool waits = !is_admitted && may_wait(token);
	if (waits)
		begin_wait(token, use);
	pthread_mutex_unlock(&token->locks->tokens.mutex);
	if (is_admitted)
		return 0;
	return waits ? await_admission(token, use, request) : -EIO;
}

/* A change meets the fence later, just before the backing's call. */
static enum verdict_kind judge(struct token *token, const struct token_use *use)
{
	struct locks *locks = token->locks;
	bool is_well = verdict_all_is_well(locks) && node_locks_of(token->node)->lost_marks == 0;
	if (is_well || !is_read(use))
		return VERDICT_PASS;
	return verdict_for(locks, &(struct fence_subject){ .mapped = token->node }).kind;
}

bool token_use_is_sound(const struct token_use *use)
{
	return !use->token || judge(use->token, use) == VERDICT_PASS;
}

int token_use_begin(struct token_use *use, struct token *token, fuse_req_t request, enum token_purpose purpose,
		    off_t offset, size_t size)
{
	assert(!use->token);
	if (!token)
		return 0;
	*use = (struct token_use){ .token = token, .purpose = purpose };
	if (purpose == USE_FILL_PAGES)
		use->read.pages = pages_touched_by(offset, size);
	else if (purpose == USE_WRITE_PAGES)
		use->read.pages = pages_filled_by(offset, size); /* a write of less leaves a new page unusable */

	enum verdict_kind verdict = VERDICT_PASS;
	do {
		int r = enter(token, use, request, verdict == VERDICT_WAIT);
		if (r < 0) {
			use->token = NULL;
			return r;
		}
		verdict = judge(token, use);
	} while (verdict == VERDICT_WAIT);
	if (verdict == VERDICT_PASS)
		return 0;
	token_use_end(use);
	token->locks->fenced_calls++;
	return -EIO;
}

/* A program that writes whole pages in a loop could keep a recall from ending, unless each reply waits for that. Some
 * kernels keep those pages locked until the reply, so the wait has an end. */
void token_use_end(struct token_use *use)
{
	struct token *token = use->token;
	if (!token)
		return;
	use->token = NULL;
	if (use->extends_recall)
		recall_await_end(token->recall, REFILL_PATIENCE_MS);
	pthread_mutex_lock(&token->locks->tokens.mutex);
	leave(token, use);
	pthread_mutex_unlock(&token->locks->tokens.mutex);
}
