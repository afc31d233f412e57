/* A call's way from submit to finish: its stage, its timers, and its user's account. */
#include "lockclient/session/internal.h"

#include <errno.h>
#include <stdlib.h>

struct user_account *account_get(struct session *session, uint32_t uid)
{
	struct user_account *account;
	HASH_FIND(hh, session->accounts, &uid, sizeof uid, account);
	if (account || !(account = calloc(1, sizeof *account)))
		return account;
	account->uid = uid;
	HASH_ADD(hh, session->accounts, uid, sizeof uid, account);
	if (HASH_ADDED(account))
		return account;
	free(account);
	return NULL;
}

void accounts_forget_idle(struct session *session)
{
	struct user_account *account, *next;
	HASH_ITER(hh, session->accounts, account, next) {
		if (!account->spans && !account->calls) {
			HASH_DEL(session->accounts, account);
			free(account);
		}
	}
}

bool account_is_full(const struct session *session, const struct user_account *account)
{
	return session->party.span_count >= LIMIT_LOCKS_PER_SESSION ||
	       (account && account->uid && account->spans >= LIMIT_LOCKS_PER_USER);
}

int call_enqueue(struct session *session, struct lock_call *call, struct key_state *key)
{
	if (lock_queue_add(&key->queue, &call->state.wait) < 0)
		return -ENOMEM;
	call->state.key = key;
	return 0;
}

void call_dequeue(struct session *session, struct lock_call *call)
{
	if (!call->state.wait.owner)
		return;
	lock_queue_remove(&call->state.key->queue, &call->state.wait);
	mirror_touch(session, call->state.key);
}

void call_set_stage(struct session *session, struct lock_call *call, enum call_stage stage)
{
	struct call_state *state = &call->state;
	if (state->stage == stage)
		return;
	if (state->stage == STAGE_HELD) {
		TAILQ_REMOVE(&session->held, call, state.by_stage);
		session->held_count--;
	}
	if (state->link)
		HASH_DELETE(state.hh, state->link->calls, call);
	state->link = NULL;
	state->retry_ms = NEVER;
	state->stage = stage;
	if (stage == STAGE_HELD || stage == STAGE_LOCAL)
		call->published = PUBLISHED_NOTHING; /* its owner may write while it waits */
	if (stage == STAGE_HELD) {
		TAILQ_INSERT_TAIL(&session->held, call, state.by_stage);
		session->held_count++;
	}
}

/* The call waits on the link's last op. */
int call_await(struct session *session, struct lock_call *call, enum call_stage stage, struct link *link)
{
	call_set_stage(session, call, STAGE_NEW);
	call->state.number = link->stream.ops_made;
	HASH_ADD(state.hh, link->calls, state.number, sizeof call->state.number, call);
	if (!HASH_ADDED(&call->state))
		return -ENOMEM;
	call->state.stage = stage;
	call->state.link = link;
	call->published = PUBLISHED_NOTHING; /* as in call_set_stage */
	return 0;
}

struct lock_call *call_find(const struct link *link, uint64_t number)
{
	struct lock_call *call;
	HASH_FIND(state.hh, link->calls, &number, sizeof number, call);
	return call;
}

unsigned session_call_link(const struct lock_call *call, int64_t now)
{
	const struct link *link = call->state.link;
	if (!link || !link->in_touch)
		return 0;
	return now + link_patience_ms(link) <= call->state.deadline_ms ? link->index : 0;
}

void call_wake_at(struct session *session, int64_t *timer, int64_t when)
{
	*timer = when;
	session->calls_due_ms = earlier(session->calls_due_ms, when);
}

void call_finish(struct session *session, struct lock_call *call, int result)
{
	if (result == -EINTR)
		restart_remember(session, call);
	if (call->action == CALL_FLUSH && call->state.stage == STAGE_RELEASING)
		closing_note_late_return(session, call->state.key, call->handle);
	if (call->state.refreshing)
		call->state.key->orphan_refreshes++;
	call_dequeue(session, call);
	call_set_stage(session, call, STAGE_FINISHED);
	if (call->state.account)
		call->state.account->calls--;
	call->result = result;
	session->call_count--;
	TAILQ_REMOVE(&session->calls, call, state.by_session);
	TAILQ_INSERT_TAIL(&session->finished, call, state.by_stage);
}

struct lock_call *session_next_finished(struct session *session)
{
	struct lock_call *call = TAILQ_FIRST(&session->finished);
	if (call)
		TAILQ_REMOVE(&session->finished, call, state.by_stage);
	return call;
}

/* If the server has granted the call meanwhile, grant_on_event gives the lock back. */
void call_abandon(struct session *session, struct lock_call *call, int result)
{
	struct key_state *key = call->state.key;
	struct link *link = call->state.stage == STAGE_SENT ? call->state.link : NULL;
	bool is_granted = call->state.stage == STAGE_GRANTED;
	call_finish(session, call, result);
	if (is_granted || (link && !op_push(link, key, &(struct op){ .kind = OP_CANCEL, .call = call->state.number })))
		key_resync(session, key);
}

/* The server decides whether the signal or a grant came first, so no host ever meets a lock that nobody holds. A call
 * that may yet be granted at once is left to have its first answer. */
static void ask_to_cancel(struct session *session, struct lock_call *call)
{
	const struct call_state *state = &call->state;
	if (state->upgrading)
		return;
	if (state->number > state->link->stream.ops_applied) {
		rest_hurry_acknowledgement(state->link);
		return;
	}
	if (!op_push(state->link, state->key, &(struct op){ .kind = OP_CANCEL, .call = state->number }))
		call_abandon(session, call, state->cancelled);
}

void call_on_applied(struct session *session, struct lock_call *call, enum op_kind kind)
{
	if (call->state.stage == STAGE_RELEASING)
		call_finish(session, call, 0);
	else if (kind == OP_CANCEL)
		call_finish(session, call, call->state.cancelled);
	else if (call->state.cancelled)
		ask_to_cancel(session, call);
}

/* The slots have left their owner. The next one will hear of every release before it grants. */
void calls_detach(struct session *session, uint64_t slots)
{
	for (struct lock_call *call = TAILQ_FIRST(&session->calls), *next; call; call = next) {
		next = TAILQ_NEXT(call, state.by_session);
		bool needs_owner = call->state.link || call->state.stage == STAGE_GRANTED;
		if (!needs_owner || !(slots & SLOT_BIT(call->state.key->slot)))
			continue;
		if (call->state.stage == STAGE_RELEASING)
			call_finish(session, call, 0);
		else
			call_set_stage(session, call, STAGE_HELD);
	}
}

void calls_retry_held(struct session *session)
{
	session->retry_held = false;
	for (size_t left = session->held_count; left && !TAILQ_EMPTY(&session->held); left--)
		acquire_advance(session, TAILQ_FIRST(&session->held));
}

static void time_out(struct session *session, struct lock_call *call)
{
	if (call->state.stage == STAGE_RELEASING) {
		call_finish(session, call, 0);
		return;
	}
	session->counters.timeouts += !call->state.cancelled;
	call_abandon(session, call, call->state.cancelled ? call->state.cancelled : -ENOLCK);
}

static void retry(struct session *session, struct lock_call *call)
{
	if (call->state.stage == STAGE_SENT)
		acquire_poll(session, call);
	else if (call->state.stage == STAGE_GRANTED)
		key_resync(session, call->state.key); /* the refresh has taken too long */
	else
		acquire_advance(session, call);
}

void calls_tick(struct session *session)
{
	session->calls_due_ms = NEVER;
	for (struct lock_call *call = TAILQ_FIRST(&session->calls), *next; call; call = next) {
		next = TAILQ_NEXT(call, state.by_session);
		const struct call_state *state = &call->state;
		if (session->now >= state->deadline_ms)
			time_out(session, call);
		else if (session->now >= state->retry_ms)
			retry(session, call);
		if (state->stage != STAGE_FINISHED)
			session->calls_due_ms =
				earlier(session->calls_due_ms, earlier(state->deadline_ms, state->retry_ms));
	}
}

int session_submit(struct session *session, struct lock_call *call, int64_t now)
{
	session_enter(session, now);
	call->state.serial = ++session->call_serial;
	call->state.submitted_ms = session->now;
	call->state.deadline_ms = call->state.retry_ms = NEVER;
	TAILQ_INSERT_TAIL(&session->calls, call, state.by_session);
	session->call_count++;
	int outcome = call->action <= CALL_QUERY ? acquire_submit(session, call) : release_submit(session, call);
	if (outcome == CALL_NEEDS_PUBLISH) {
		TAILQ_REMOVE(&session->calls, call, state.by_session);
		session->call_count--;
	}
	session_leave(session);
	return outcome;
}

void session_cancel(struct session *session, struct lock_call *call, int reason, int64_t now)
{
	struct call_state *state = &call->state;
	if (call->action > CALL_QUERY || state->stage >= STAGE_RELEASING || (reason == -EINTR && state->cancelled))
		return;
	if (reason == -EINTR && !call->blocking) {
		session_enter(session, now);
		grant_hurry_try(session, call);
		session_leave(session);
		return;
	}
	state->cancelled = reason;
	if (state->stage == STAGE_NEW)
		return;
	session_enter(session, now);
	bool server_can_answer = state->link && state->link->in_touch;
	if (reason == -EINTR && (server_can_answer || state->refreshing)) {
		int64_t grace_ms =
			later(INTERRUPT_GRACE_MS, state->stage == STAGE_GRANTED ? state->refresh_grace_ms : 0);
		call_wake_at(session, &state->deadline_ms, earlier(state->deadline_ms, session->now + grace_ms));
		if (server_can_answer)
			ask_to_cancel(session, call);
	} else {
		call_abandon(session, call, reason);
	}
	session_leave(session);
}
