/* Lock calls and queries: judged here where the mirror knows enough, and otherwise by the key's owner. */
#include "lockclient/session/internal.h"

#include <errno.h>

/* Linux gives up the old flock before it waits, or two readers that both upgrade would wait for each other. */
static void give_up_old_flock(struct session *session, struct lock_call *call)
{
	struct key_state *key = call->state.key;
	struct lock_holding *holding = holding_for(session, key, &call->lock);
	call->state.upgrading = false;
	call_set_stage(session, call, STAGE_HELD);
	session->retry_held = true;
	if (holding) {
		lock_table_drop(&session->table, holding);
		release_report(session, key, OP_UNLOCK, &call->lock);
	}
}

static void refuse(struct session *session, struct lock_call *call, const struct lock *found, int32_t pid)
{
	if (call->state.upgrading) {
		give_up_old_flock(session, call);
		return;
	}
	call->found = *found;
	call->found_pid = pid;
	session->counters.conflicts += call->action == CALL_LOCK;
	call_finish(session, call, call->action == CALL_LOCK ? -EAGAIN : 0);
}

static bool is_brief(const struct lock_call *call)
{
	return call->state.wait.brief || call->state.upgrading;
}

/* A rename can leave locks of two files on one key. They must not keep each other from a downgrade. */
static bool judge_locally(struct session *session, struct lock_call *call)
{
	struct conflict conflict;
	int64_t decided_ms;
	enum conflict_kind kind = closing_find_conflict(session, call, &conflict, &decided_ms);
	if (kind == CONFLICT_NONE ? call->action == CALL_LOCK : grant_is_covered(session, call))
		return grant_locally(session, call);
	if (kind == CONFLICT_NONE) {
		call_finish(session, call, 0);
	} else if (kind == CONFLICT_HELD && is_brief(call)) {
		refuse(session, call, &conflict.lock, conflict.holding->pid);
	} else if (call->state.cancelled) {
		call_finish(session, call, call->state.cancelled);
	} else {
		call_set_stage(session, call, STAGE_LOCAL);
		if (is_for_token(call))
			tokens_recall(session, call->state.key);
		if (is_brief(call))
			call_wake_at(session, &call->state.retry_ms, decided_ms);
	}
	return false;
}

static void schedule_poll(struct session *session, struct lock_call *call)
{
	const struct session_config *config = session->config;
	int64_t interval =
		later(1, earlier(config->backoff_max_ms, later(config->backoff_min_ms, 2 * call->state.backoff_ms)));
	call->state.backoff_ms = interval;
	interval += session->hooks.random_below(session->hooks.context, (uint32_t)interval);
	call_wake_at(session, &call->state.retry_ms, session->now + interval);
}

/* A poll that cannot be sent is simply skipped. */
void acquire_poll(struct session *session, struct lock_call *call)
{
	struct link *link = call->state.link;
	if (link->in_touch && call->state.poll_op <= link->stream.ops_applied)
		call->state.poll_op = op_push(link, NULL, &(struct op){ .kind = OP_RETRY, .call = call->state.number });
	schedule_poll(session, call);
}

static void send_call(struct session *session, struct lock_call *call, struct link *link)
{
	struct key_state *key = call->state.key;
	struct label_buffer buffer;
	struct op op = {
		.kind = call->action == CALL_LOCK ? OP_LOCK : OP_QUERY,
		.key = key->name,
		.lock = call->lock,
		.waited_ms = session->now - call->state.wait.since_ms,
		.stamp = call->state.stamp,
	};
	if (op.kind == OP_LOCK && !class_is_guard(op.lock.class)) {
		op.label = mirror_label(session, call->handle, call->pid, &buffer);
		/* A delegation can be recalled during the refresh, and that must not happen to a call twice. */
		op.delegate = session->config->delegate && !call->state.has_refreshed;
	}
	if (!is_brief(call))
		op.wait = session->config->poll && !is_for_token(call) ? WAIT_POLL : WAIT_WAKE;

	uint64_t mark = link->stream.ops_made;
	call->state.poll_op = op_push(link, key, &op);
	if (!call->state.poll_op || call_await(session, call, STAGE_SENT, link) < 0) {
		ops_truncate(session, link, mark);
		call_finish(session, call, -ENOLCK);
	} else if (op.wait == WAIT_POLL) {
		schedule_poll(session, call);
	}
}

static void send_or_hold(struct session *session, struct lock_call *call)
{
	const struct key_state *key = call->state.key;
	struct link *link = link_of(session, key);
	bool has_owner = link && link->in_touch && link->stream.claimed & SLOT_BIT(key->slot);
	if (has_owner && !key->dirty && !permit_holds_back(session, call))
		send_call(session, call, link);
	else
		call_set_stage(session, call, STAGE_HELD);
}

static bool advance_delegated(struct session *session, struct lock_call *call)
{
	struct key_state *key = call->state.key;
	bool is_enough = key->delegation == MODE_WRITE || (call->lock.mode == MODE_READ && !call->lock.onehost);
	if (is_enough && !key->returning && !is_in_doubt(session, key->slot)) {
		delegation_use(session, key);
		return judge_locally(session, call);
	}
	call_set_stage(session, call, STAGE_HELD);
	if (!is_enough)
		delegation_return(session, key);
	return false;
}

/* With no delegation, the mirror still knows that what it holds is held. */
static void advance_shared_try(struct session *session, struct lock_call *call)
{
	struct conflict conflict;
	int64_t decided_ms;
	enum conflict_kind kind = closing_find_conflict(session, call, &conflict, &decided_ms);
	if (kind == CONFLICT_HELD) {
		refuse(session, call, &conflict.lock, conflict.holding->pid);
	} else if (decided_ms != NEVER) {
		call->state.key->awaits_release = true;
		call_set_stage(session, call, STAGE_LOCAL);
		call_wake_at(session, &call->state.retry_ms, decided_ms);
	} else {
		send_or_hold(session, call);
	}
}

static bool advance_shared(struct session *session, struct lock_call *call)
{
	bool trusts_mirror = !is_in_doubt(session, call->state.key->slot);
	if (trusts_mirror && grant_is_covered(session, call))
		return grant_locally(session, call);
	if (trusts_mirror && is_brief(call))
		advance_shared_try(session, call);
	else
		send_or_hold(session, call);
	return false;
}

bool acquire_advance(struct session *session, struct lock_call *call)
{
	call_set_stage(session, call, STAGE_NEW);
	mirror_touch(session, call->state.key);
	if (session->is_displaced) {
		call_finish(session, call, -ENOLCK);
		return false;
	}
	if (call->state.refreshing) {
		call_set_stage(session, call, STAGE_REFRESHING);
		return false;
	}
	/* Else a wait under a timer would take one grant after another while its backing hangs. */
	if (call->state.restarted && call->state.key->orphan_refreshes) {
		call_set_stage(session, call, STAGE_HELD);
		return false;
	}
	if (session->config->local)
		return judge_locally(session, call);
	if (call->state.key->delegation && !class_is_guard(call->lock.class))
		return advance_delegated(session, call);
	return advance_shared(session, call);
}

static bool judge_in_turn(void *session, struct lock_wait *wait)
{
	return call_of(wait)->state.stage == STAGE_LOCAL && acquire_advance(session, call_of(wait));
}

void acquire_serve(struct session *session, struct key_state *key)
{
	key->needs_serving = key->awaits_release = false;
	lock_queue_serve(&key->queue, judge_in_turn, session);
}

static void find_own_lock(struct session *session, struct key_state *key, struct lock_call *call)
{
	const struct lock_holding *holding = holding_for(session, key, &call->lock);
	const struct lock_span *span = holding ? lock_holding_span(holding, call->lock.range, MODE_READ) : NULL;
	if (span) {
		call->found = lock_around_span(span);
		call->found_pid = holding->pid;
	}
	call_finish(session, call, 0);
}

static bool is_over_a_limit(const struct session *session, const struct user_account *account,
			    const struct lock_call *call)
{
	return session->call_count > LIMIT_WAITERS_PER_SESSION ||
	       (account->uid && account->calls >= LIMIT_WAITERS_PER_USER) ||
	       (call->action == CALL_LOCK && account_is_full(session, account));
}

static void begin(struct session *session, struct lock_call *call, struct key_state *key)
{
	const struct session_config *config = session->config;
	struct call_state *state = &call->state;
	struct user_account *account = account_get(session, call->uid);
	bool brief = !call->blocking || call->action == CALL_QUERY || class_is_guard(call->lock.class);
	state->wait = (struct lock_wait){
		.lock = call->lock, .party = &session->party, .since_ms = session->now, .brief = brief
	};
	if (!brief)
		restart_inherit(session, call);
	if (!account || is_over_a_limit(session, account, call) || call_enqueue(session, call, key) < 0) {
		call_finish(session, call, -ENOLCK);
		return;
	}
	state->account = account;
	account->calls++;
	acquire_advance(session, call);
	if (state->stage >= STAGE_RELEASING)
		return;

	int64_t maxwait_ms = is_for_token(call) ? 0 : config->maxwait_ms; /* a page fault cannot fail but by SIGBUS */
	int64_t limit_ms = brief ? config->timeout_ms : maxwait_ms;
	if (state->cancelled)
		call_wake_at(session, &state->deadline_ms, session->now + INTERRUPT_GRACE_MS);
	else if (brief || limit_ms)
		call_wake_at(session, &state->deadline_ms,
			     earlier(state->deadline_ms, state->wait.since_ms + limit_ms));
	if (brief && call->give_up_ms)
		call_wake_at(session, &state->deadline_ms, earlier(state->deadline_ms, call->give_up_ms));
	if (state->stamp)
		probe_soon(session, call);
}

/* Only an owner that holds something can be part of a cycle. */
static void stamp_if_suspect(struct session *session, struct lock_call *call)
{
	const struct lock_owner *owner = lock_owner_find(&session->party, CLASS_FCNTL, call->lock.owner);
	if (!call->blocking || call->lock.class != CLASS_FCNTL || !owner || LIST_EMPTY(&owner->holdings))
		return;
	uint64_t stamp = session->hooks.wall_clock_us(session->hooks.context);
	call->state.stamp = session->last_stamp = stamp > session->last_stamp ? stamp : session->last_stamp + 1;
}

int acquire_submit(struct session *session, struct lock_call *call)
{
	int cancelled = call->state.cancelled;
	struct key_state *key = session->closing ? NULL : mirror_get(session, call->key);
	call->found = (struct lock){ 0 };
	if (!key || (cancelled && cancelled != -EINTR)) {
		call_finish(session, call, key ? cancelled : -ENOLCK);
		return CALL_PENDING;
	}
	if (class_is_guard(call->lock.class) && session->now >= slot_given_up_ms(session, key->slot)) {
		session->counters.timeouts++;
		call_finish(session, call, -ENOLCK);
		return CALL_PENDING;
	}
	if (call->action == CALL_QUERY && call->lock.mode == MODE_NONE) {
		find_own_lock(session, key, call);
		return CALL_PENDING;
	}
	if (call->action == CALL_LOCK) {
		const struct lock_holding *holding = holding_for(session, key, &call->lock);
		call->state.upgrading = call->lock.class == CLASS_FLOCK && holding &&
					!lock_holding_covers(holding, WHOLE_FILE, call->lock.mode);
		if ((call->state.upgrading || grant_weakens(holding, &call->lock)) &&
		    !release_is_published(session, key, call))
			return CALL_NEEDS_PUBLISH;
		stamp_if_suspect(session, call);
	}
	begin(session, call, key);
	return CALL_PENDING;
}

void acquire_on_answer(struct session *session, struct lock_call *call, const struct event *event)
{
	bool met_onehost = event->kind == EVENT_ONEHOST || (event->kind == EVENT_CONFLICT && event->lock.onehost);
	if (met_onehost && session->hooks.onehost)
		session->hooks.onehost(session->hooks.context, call->state.key->name, event->host);
	call->found_is_elsewhere = event->kind == EVENT_CONFLICT && !event->own;
	if (event->kind == EVENT_CONFLICT)
		refuse(session, call, &event->lock, event->own ? event->pid : 0);
	else if (event->kind != EVENT_ONEHOST)
		call_finish(session, call, event->kind == EVENT_FREE && call->action == CALL_QUERY ? 0 : -ENOLCK);
}
