/* A wait that a signal ends is often made again at once, by SA_RESTART or by a loop. Under a repeating timer it would
 * join the back of the queue each time, and never be old enough to be checked for a deadlock. So it is remembered for a
 * moment, and the same call goes on where it left off. */
#include "lockclient/session/internal.h"

#include <stdlib.h>

struct interrupted_wait {
	struct wait_name {
		uint64_t handle, owner;
		struct range range;
		uint32_t class, mode;
	} name;
	int64_t since_ms, interrupted_ms;
	int64_t refresh_grace_ms;
	uint64_t stamp;
	UT_hash_handle hh;
};

static struct wait_name name_of(const struct lock_call *call)
{
	const struct lock *lock = &call->lock;
	return (struct wait_name){ call->handle, lock->owner, lock->range, lock->class, lock->mode };
}

static struct interrupted_wait *find(const struct session *session, const struct lock_call *call)
{
	struct wait_name name = name_of(call);
	struct interrupted_wait *wait;
	HASH_FIND(hh, session->interrupted_waits, &name, sizeof name, wait);
	return wait;
}

static void forget(struct session *session, struct interrupted_wait *wait)
{
	HASH_DEL(session->interrupted_waits, wait);
	free(wait);
}

void restarts_forget_before(struct session *session, int64_t cutoff_ms)
{
	/* The hash keeps them in the order in which they were added. */
	struct interrupted_wait *wait, *next;
	HASH_ITER(hh, session->interrupted_waits, wait, next) {
		if (wait->interrupted_ms >= cutoff_ms)
			return;
		forget(session, wait);
	}
}

/* If each refresh outlasted the grace, a wait under a timer would give back every grant. */
static int64_t next_refresh_grace(const struct session *session, const struct lock_call *call)
{
	const struct call_state *state = &call->state;
	if (state->stage != STAGE_GRANTED)
		return state->refresh_grace_ms;
	return earlier(2 * later(state->refresh_grace_ms, INTERRUPT_GRACE_MS), session->config->timeout_ms);
}

/* With no room, the wait only loses its place. */
void restart_remember(struct session *session, const struct lock_call *call)
{
	restarts_forget_before(session, session->now - RESTART_WINDOW_MS);
	if (HASH_COUNT(session->interrupted_waits) >= LIMIT_INTERRUPTED_WAITS || find(session, call))
		return;
	struct interrupted_wait *wait = malloc(sizeof *wait);
	if (!wait)
		return;
	*wait = (struct interrupted_wait){
		.name = name_of(call),
		.since_ms = call->state.wait.since_ms,
		.interrupted_ms = session->now,
		.refresh_grace_ms = next_refresh_grace(session, call),
		.stamp = call->state.stamp,
	};
	HASH_ADD(hh, session->interrupted_waits, name, sizeof wait->name, wait);
	if (!HASH_ADDED(wait))
		free(wait);
}

void restart_inherit(struct session *session, struct lock_call *call)
{
	restarts_forget_before(session, session->now - RESTART_WINDOW_MS);
	struct interrupted_wait *wait = find(session, call);
	if (!wait)
		return;
	struct call_state *state = &call->state;
	state->restarted = true;
	state->wait.since_ms = wait->since_ms;
	state->refresh_grace_ms = wait->refresh_grace_ms;
	if (state->stamp && wait->stamp)
		state->stamp = wait->stamp;
	forget(session, wait);
}
