/* The session's life: its identity, its loss, its end and its timer. */
#include "lockclient/session/internal.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct session *session_new(const struct session_config *config, const struct session_hooks *hooks, int64_t now)
{
	struct session *session = malloc(sizeof *session);
	if (!session)
		return NULL;
	memset(session, 0, offsetof(struct session, batch));
	if (!link_make(session, 0)) {
		free(session);
		return NULL;
	}
	session->config = config;
	session->hooks = *hooks;
	session->now = now;
	session->service = config->service;
	session->numbering = session->marker_seen = config->introduction.marker_inode;
	session->calls_due_ms = session->repair_due_ms = session->probe.due_ms = NEVER;
	for (unsigned slot = 0; slot < SLOT_COUNT; slot++)
		session->slots[slot].unbound_ms = now;
	TAILQ_INIT(&session->touched);
	TAILQ_INIT(&session->kept);
	TAILQ_INIT(&session->calls);
	TAILQ_INIT(&session->held);
	TAILQ_INIT(&session->finished);
	TAILQ_INIT(&session->delayed_answers);
	hooks->new_identity(hooks->context, &session->party.id, session->proof);
	change_log_init(&session->changes.log, session->party.id, 0);
	session->changes.due_ms = NEVER;
	session->changes.sent_unasked_ms = now - URGENT_CHANGES_MS;
	return session;
}

static void forget_locks(struct session *session)
{
	probe_reset(session);
	session->unvouched_slots = 0;
	FOR_EACH_LINK(link, session)
		link_reset_stream(session, link);
	for (unsigned slot = 0; slot < SLOT_COUNT; slot++) {
		session->slots[slot].link = NULL;
		session->slots[slot].unbound_ms = session->now;
		session->slots[slot].lease = (struct lease){ 0 };
	}
	for (struct key_state *key = session->keys; key; key = key->hh.next)
		mirror_clear(session, key);
}

void session_close(struct session *session, int64_t now)
{
	if (session->closing)
		return;
	session_enter(session, now);
	session->closing = true;
	session->closed_with_locks = session->keys != NULL;
	for (struct lock_call *call; (call = TAILQ_FIRST(&session->calls));)
		call_finish(session, call, call->action <= CALL_QUERY ? -ENOLCK : 0);
	restarts_forget_before(session, NEVER);
	changes_prepare_close(session);
	forget_locks(session);
	session_leave(session);
}

void session_free(struct session *session)
{
	if (!session)
		return;
	session_close(session, session->now);
	/* All that is left are keys with a publish or a refresh that was never reported. */
	for (struct key_state *key = session->keys; key; key = key->hh.next) {
		key->publishing = false;
		key->orphan_refreshes = 0;
		mirror_touch(session, key);
	}
	session_leave(session);
	accounts_forget_idle(session);
	free(session->descriptions.key);
	change_log_clear(&session->changes.log);
	lock_table_trim(&session->table);
	for (unsigned index = 0; index < session->link_count; index++)
		free(session->links[index]);
	free(session);
}

void session_notify(struct session *session, enum session_notice notice, const char *text)
{
	if (session->hooks.notice)
		session->hooks.notice(session->hooks.context, notice, text);
}

void session_mark_lost(struct session *session, const char *cause)
{
	if (!session->loss_cause[0])
		(void)snprintf(session->loss_cause, sizeof session->loss_cause, "%s",
			       cause && *cause ? cause : "the lock service has ended the session");
}

static void report_lost(void *context, const struct held_lock *held)
{
	struct session *session = context;
	session->counters.lost_locks += held->handle != 0;
	session->hooks.lost(session->hooks.context, held, session->loss_cause);
}

static void finish_lost_release(struct session *session, struct lock_call *call)
{
	if (call->state.unlocks_in_doubt)
		report_lost(session, &(struct held_lock){ call->state.key->name, call->handle, call->pid, 0 });
	call_finish(session, call, call->action == CALL_LOCK ? -ENOLCK : call->state.unlocks_in_doubt ? -EIO : 0);
}

/* Calls that wait go on in the next session. The old one says no goodbye: its holders are fenced only from now on, so
 * its locks must not pass on before its lease is over. */
static void start_anew(struct session *session)
{
	session_each_in_doubt(session, NEVER, report_lost, session);
	for (struct lock_call *call = TAILQ_FIRST(&session->calls), *next; call; call = next) {
		next = TAILQ_NEXT(call, state.by_session);
		if (call->state.stage == STAGE_RELEASING)
			finish_lost_release(session, call);
		else
			call_set_stage(session, call, STAGE_HELD);
	}
	forget_locks(session);
	session->counters.lost_sessions++;
	session->enrolled = false;
	session->retry_held = true;
	session->former_ids[session->counters.lost_sessions % FORMER_SESSIONS] = session->party.id;
	session->hooks.new_identity(session->hooks.context, &session->party.id, session->proof);
	if (session->call_count)
		session->probe.due_ms = session->now + DEADLOCK_PROBE_MS;
	session_notify(session, NOTICE_LOST, session->loss_cause);
	session->loss_cause[0] = '\0';
}

void session_enter(struct session *session, int64_t now)
{
	session->now = later(session->now, now);
}

/* Follow-up work waits until here, so that no step finds a key freed or a queue changed under it. */
void session_leave(struct session *session)
{
	for (;;) {
		struct key_state *key = TAILQ_FIRST(&session->touched);
		if (session->loss_cause[0])
			start_anew(session);
		else if (session->retry_held)
			calls_retry_held(session);
		else if (key && key->needs_serving)
			acquire_serve(session, key);
		else if (key)
			mirror_settle(session, key);
		else
			return;
	}
}

void session_repair_later(struct session *session)
{
	session->repair_due_ms = earlier(session->repair_due_ms, session->now + RECONNECT_MS);
}

static void repair(struct session *session)
{
	session->repair_due_ms = NEVER;
	FOR_EACH_LINK(link, session)
		slots_claim(session, link);
	for (struct key_state *key = session->keys; key; key = key->hh.next) {
		if (key->returning == RETURN_QUEUED)
			delegation_return(session, key);
		if (key->dirty)
			key_resync(session, key);
	}
}

int64_t session_tick_due(const struct session *session)
{
	int64_t due_ms = earlier(session->calls_due_ms, session->repair_due_ms);
	due_ms = earlier(due_ms, session->probe.due_ms);
	due_ms = earlier(due_ms, delegations_due(session));
	due_ms = earlier(due_ms, session->changes.due_ms);
	return earlier(due_ms, closing_answers_due(session));
}

void session_tick(struct session *session, int64_t now)
{
	session_enter(session, now);
	if (session->now >= session->repair_due_ms)
		repair(session);
	if (session->now >= session->calls_due_ms)
		calls_tick(session);
	if (session->now >= session->probe.due_ms)
		probe_tick(session);
	delegations_tick(session);
	closing_tick(session);
	changes_send_urgent(session);
	session_leave(session);
	accounts_forget_idle(session);
}

uint64_t session_refresh_counter(const struct session *session)
{
	return session->refresh_counter;
}

static enum session_phase phase_of(const struct session *session, int64_t now)
{
	if (session->closing && !link_after(session, NULL))
		return PHASE_CLOSED;
	if (!session->enrolled && !session->config->local)
		return PHASE_CONNECTING;
	return now >= session_safe_until(session) ? PHASE_IN_DOUBT : PHASE_LIVE;
}

void session_report(const struct session *session, int64_t now, struct session_report *ret_report)
{
	*ret_report = (struct session_report){
		.phase = phase_of(session, now),
		.session = session->party.id,
		.service = session->service,
		.epoch = session->epoch,
		.lease_ms = session->lease_ms,
		.locks = session->party.span_count,
		.waiters = session->call_count,
		.delegations = session->delegation_count,
		.counters = session->counters,
	};
	FOR_EACH_LINK(link, session)
		ret_report->servers += link->in_touch;
	trouble_describe(session, now, ret_report);
}
