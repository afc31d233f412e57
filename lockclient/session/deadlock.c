/* Looking for deadlocks. A mount with a suspect wait reads the wait-for graph from every owner, reads it again if it
 * shows a cycle, and fails its own call only if that is the youngest of a cycle that both readings show. */
#include "lockclient/session/internal.h"

#include <errno.h>

void probe_soon(struct session *session, const struct lock_call *suspect)
{
	struct probe *probe = &session->probe;
	int64_t delay_ms = DEADLOCK_PROBE_MS;
	/* A probe in step with the waiter's timer could fall between two of its calls every time. */
	if (suspect->state.restarted)
		delay_ms = delay_ms / 2 + session->hooks.random_below(session->hooks.context, DEADLOCK_PROBE_MS);
	probe->interval_ms = 0;
	if (!probe->round)
		probe->due_ms = earlier(probe->due_ms, session->now + delay_ms);
}

void probe_reset(struct session *session)
{
	wait_graph_clear(&session->probe.graph);
	wait_graph_clear(&session->probe.earlier);
	session->probe.round = 0;
	session->probe.due_ms = NEVER;
}

static void probe_later(struct session *session)
{
	struct probe *probe = &session->probe;
	wait_graph_clear(&probe->graph);
	probe->round = 0;
	probe->interval_ms = earlier(later(2 * probe->interval_ms, DEADLOCK_PROBE_MS), DEADLOCK_PROBE_MAX_MS);
	/* As in probe_soon. */
	uint32_t jitter_ms = session->hooks.random_below(session->hooks.context, (uint32_t)probe->interval_ms / 2);
	probe->due_ms = session->now + probe->interval_ms - jitter_ms;
}

static bool is_suspect(const struct lock_call *call)
{
	return call->state.stamp && call->state.stage < STAGE_RELEASING;
}

/* `victim` may be NULL. */
static void fail_victim(struct session *session, const struct wait_edge *victim)
{
	struct lock_call *call;
	TAILQ_FOREACH(call, &session->calls, state.by_session) {
		if (victim && is_suspect(call) && call->state.stamp == victim->stamp) {
			session->counters.deadlocks++;
			session->probe.interval_ms = 0;
			call_abandon(session, call, -EDEADLK);
			break;
		}
	}
	probe_later(session);
}

static void begin_round(struct session *session)
{
	bool asked = false;
	session->probe.round++;
	session->probe.due_ms = NEVER;
	FOR_EACH_LINK(link, session) {
		if (link->in_touch && link->stream.claimed)
			link->stream.waits_op = op_push(link, NULL, &(struct op){ .kind = OP_WAITS });
		asked |= link->stream.waits_op != 0;
	}
	if (!asked)
		probe_later(session);
}

/* A wait under a timer drops out of the graph between its calls, so the two readings need not be consecutive. */
static void end_round(struct session *session)
{
	struct probe *probe = &session->probe;
	if (!wait_graph_victim(&probe->graph, session->party.id)) {
		probe_later(session);
		return;
	}
	struct wait_graph in_both = probe->earlier;
	wait_graph_intersect(&in_both, &probe->graph);
	probe->earlier = probe->graph;
	probe->graph = (struct wait_graph){ 0 };
	const struct wait_edge *victim = wait_graph_victim(&in_both, session->party.id);
	if (!victim && probe->round == 1)
		begin_round(session);
	else
		fail_victim(session, victim);
	wait_graph_clear(&in_both);
}

static bool is_former_session(const struct session *session, uint64_t id)
{
	for (size_t i = 0; i < FORMER_SESSIONS; i++)
		if (session->former_ids[i] == id)
			return true;
	return false;
}

void probe_on_edge(struct session *session, const struct link *link, const struct event *event)
{
	/* A server that has yet to learn of the loss still shows a lost session's waits, which have moved to this
	 * one. */
	if (is_former_session(session, event->edge.session))
		return;
	if (link->stream.waits_op && event->after == link->stream.waits_op)
		wait_graph_add(&session->probe.graph, &event->edge);
}

void probe_link_done(struct session *session, struct link *link)
{
	if (!link->stream.waits_op)
		return;
	link->stream.waits_op = 0;
	FOR_EACH_LINK(other, session)
		if (other->stream.waits_op)
			return;
	end_round(session);
}

/* Makes the wait visible: to the server or, with none, in the graph. */
static void expose(struct session *session, struct lock_call *call)
{
	struct key_state *key = call->state.key;
	if (session->config->local)
		wait_graph_add_wait(&session->probe.graph, &key->file, &call->state.wait, call->state.stamp);
	else if (key->delegation)
		delegation_return(session, key);
}

void probe_tick(struct session *session)
{
	bool any = false, any_overdue = false;
	struct lock_call *call;
	TAILQ_FOREACH(call, &session->calls, state.by_session) {
		if (!is_suspect(call))
			continue;
		any = true;
		if (!call->state.refreshing && session->now - call->state.wait.since_ms >= DEADLOCK_PROBE_MS) {
			any_overdue = true;
			expose(session, call);
		}
	}
	restarts_forget_before(session, session->now - RESTART_WINDOW_MS);
	bool may_be_between_calls = session->interrupted_waits != NULL;
	if (!any && !may_be_between_calls) {
		probe_reset(session);
	} else if (!any_overdue) {
		probe_later(session);
	} else if (session->config->local) {
		fail_victim(session, wait_graph_victim(&session->probe.graph, session->party.id));
	} else {
		/* Waits that were hidden go out ahead of the question. */
		calls_retry_held(session);
		begin_round(session);
	}
}
