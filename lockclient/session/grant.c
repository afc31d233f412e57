/* A grant's way into the mirror. The mount may have to refresh its caches first, and a backing can hang.
 *
 * Meanwhile the mirror is left alone. So a server's grant is given back by asserting the key, which leaves the owner
 * exactly what it held before, even in an upgrade. A grant that the mirror made reserves nothing.
 */
#include "lockclient/session/internal.h"

#include <assert.h>
#include <errno.h>

enum grant_outcome { GRANT_TAKEN, GRANT_WAITS, GRANT_FAILED };

bool grant_weakens(const struct lock_holding *holding, const struct lock *lock)
{
	return holding && lock->mode == MODE_READ && lock_holding_span(holding, lock->range, MODE_WRITE);
}

bool grant_is_covered(const struct session *session, const struct lock_call *call)
{
	const struct lock *lock = &call->lock;
	const struct lock_holding *holding = holding_for(session, call->state.key, lock);
	if (call->action != CALL_LOCK || !holding)
		return false;
	/* Otherwise the mirror's holding would come to stand for both files, and the server's for one. */
	bool is_same_file = !holding->incarnation || holding->incarnation == lock->incarnation;
	return is_same_file && lock_holding_covers(holding, lock->range, lock->mode);
}

/* A downgrade waits for the server as an unlock does, which no signal cuts short. */
static void undo_hurry(struct session *session, struct lock_call *call)
{
	struct call_state *state = &call->state;
	if (state->cancelled != -EINTR && !state->signalled)
		return;
	int64_t from_ms = call->blocking ? session->now : state->wait.since_ms;
	state->deadline_ms = later(state->deadline_ms, from_ms + session->config->timeout_ms);
}

/* Puts the lock in the mirror, and finishes the call. Returns 0, or -ENOLCK with nothing done. */
static int take(struct session *session, struct lock_call *call)
{
	struct key_state *key = call->state.key;
	bool is_downgrade = grant_weakens(holding_for(session, key, &call->lock), &call->lock);
	fencing_token_note_grant(session, call);
	if (lock_table_set(&session->table, &key->file, &session->party, &call->lock, call->handle,
			   &call->state.account->spans) < 0)
		return -ENOLCK;
	struct lock_holding *holding = holding_for(session, key, &call->lock);
	holding->pid = call->pid;
	if (!holding->since_ms)
		holding->since_ms = session->now;
	if (is_for_token(call))
		session->counters.token_grants++;
	else
		session->counters.grants++;
	if (session->hooks.granted)
		session->hooks.granted(session->hooks.context, call);

	call_dequeue(session, call);
	call_set_stage(session, call, STAGE_NEW);
	if (is_for_token(call))
		tokens_recall_unasked(session, key);
	uint64_t mark = release_mark(session, key);
	if (is_downgrade) {
		release_report(session, key, OP_DOWNGRADE, &call->lock);
		undo_hurry(session, call);
	}
	release_finish(session, key, call, mark);
	return 0;
}

void grant_hurry_try(struct session *session, struct lock_call *call)
{
	struct call_state *state = &call->state;
	state->signalled = true;
	if (state->refreshing)
		call_wake_at(session, &state->deadline_ms,
			     earlier(state->deadline_ms, session->now + TRY_INTERRUPT_GRACE_MS));
}

/* What the submit published does not serve a call that has waited since:
 *
 *   thread 1   waits for a read lock on 0-100, behind another owner
 *   thread 2   of the same owner, takes a write lock on 0-10 and writes
 *   thread 1   is granted, which is now a downgrade of 0-10
 */
static void assess_publish(struct session *session, struct lock_call *call)
{
	struct key_state *key = call->state.key;
	bool is_downgrade = grant_weakens(holding_for(session, key, &call->lock), &call->lock);
	if (!is_downgrade || release_is_published(session, key, call))
		call->needs = PUBLISHED_NOTHING;
}

/* The call is finished, unless it now waits for a refresh. */
static enum grant_outcome offer_to_mount(struct session *session, struct lock_call *call)
{
	assert(!call->state.refreshing);
	assess_publish(session, call);
	int result = 0;
	if (session->hooks.admit && !class_is_guard(call->lock.class) && !is_for_token(call))
		result = session->hooks.admit(session->hooks.context, call);
	if (result == GRANT_NEEDS_REFRESH) {
		call->state.refreshing = true;
		if (call->state.signalled)
			grant_hurry_try(session, call);
		return GRANT_WAITS;
	}
	if (result == 0)
		result = take(session, call);
	if (result == 0)
		return GRANT_TAKEN;
	call_finish(session, call, result);
	return GRANT_FAILED;
}

bool grant_locally(struct session *session, struct lock_call *call)
{
	/* Other owners' grants keep raising a busy key's counter. What this owner holds cannot have changed. */
	bool is_fresh_enough = call->state.has_refreshed && grant_is_covered(session, call);
	if (!is_fresh_enough)
		call->refresh = call->state.key->refresh;
	enum grant_outcome outcome = offer_to_mount(session, call);
	if (outcome == GRANT_WAITS)
		call_set_stage(session, call, STAGE_REFRESHING);
	session->counters.local_grants += outcome == GRANT_TAKEN && !is_for_token(call);
	return outcome == GRANT_TAKEN;
}

/* Takes a server's grant, keeps it for the refresh, or gives it back. */
static void settle_server_grant(struct session *session, struct lock_call *call)
{
	struct key_state *key = call->state.key;
	bool is_too_late = is_in_doubt(session, key->slot);
	enum grant_outcome outcome = is_too_late ? GRANT_FAILED : offer_to_mount(session, call);
	if (outcome == GRANT_FAILED) {
		key_resync(session, key);
	} else if (outcome == GRANT_WAITS && call->state.stage != STAGE_GRANTED) {
		call_set_stage(session, call, STAGE_GRANTED);
		call_wake_at(session, &call->state.retry_ms, session->now + session->config->timeout_ms);
		if (call->state.cancelled && call->state.refresh_grace_ms)
			call_wake_at(session, &call->state.deadline_ms, session->now + call->state.refresh_grace_ms);
	}
}

static bool has_calls_with_server(const struct key_state *key)
{
	for (const struct lock_wait *wait = key->queue.waits; wait; wait = wait->next)
		if (is_with_server(call_of(wait)))
			return true;
	return false;
}

static bool was_undone(const struct key_state *key, const struct event *grant)
{
	return key->dirty || grant->call < key->asserted_at;
}

void grant_on_event(struct session *session, struct link *link, const struct event *event)
{
	/* The server tells of another host's use only once, so that counts even if the grant does not. */
	if (event->stale)
		changes_on_stale_grant(session, link);
	if (session->slots[key_slot(event->key)].link != link)
		return;
	struct key_state *key = mirror_find(session, event->key);
	struct lock_call *call = call_find(link, event->call);
	if (!key ||
	    (call && (call->state.key != key || call->state.stage != STAGE_SENT || call->action != CALL_LOCK))) {
		session_mark_lost(session, "the lock server granted a lock that was not asked for");
		return;
	}
	bool is_guard = call && class_is_guard(call->lock.class);
	if (!is_guard)
		key->refresh = session->refresh_counter;
	if (was_undone(key, event))
		return;
	if (!call) {
		key_resync(session, key);
		return;
	}
	key->has_permit = event->permit;
	call->refresh = key->refresh;
	settle_server_grant(session, call);

	/* That may have asserted the key, which declines the delegation. */
	if (!event->delegation || was_undone(key, event))
		return;
	delegation_accept(session, key, event->delegation);
	if (call->state.stage == STAGE_GRANTED)
		call_set_stage(session, call, STAGE_REFRESHING);
	if (has_calls_with_server(key))
		key_resync(session, key);
}

static void end_orphan_refresh(struct session *session, struct key_state *key)
{
	key->orphan_refreshes--;
	mirror_touch(session, key);
	session->retry_held |= key->queue.waits != NULL;
}

void session_refreshed(struct session *session, struct lock_call *call, int64_t now)
{
	assert(call->state.refreshing);
	call->state.refreshing = false;
	call->state.has_refreshed = true;
	session_enter(session, now);
	if (call->state.stage == STAGE_GRANTED)
		settle_server_grant(session, call);
	else if (call->state.stage == STAGE_REFRESHING)
		acquire_advance(session, call);
	else if (call->state.stage == STAGE_FINISHED)
		end_orphan_refresh(session, call->state.key);
	session_leave(session);
}
