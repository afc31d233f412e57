/* A parked request that returns with a grant is not renewed at once. Its lane rests for a moment, which keeps the new
 * request out of the grant's way to its caller. If the caller soon unlocks, that op rides on the new request:
 *
 *   with no rest   park, unlock, lock
 *   with one       park with the unlock, and with the next lock if that has come too
 *
 * The server acknowledges such ops only when the park ends. So it is a short one, and no op rides whose caller waits
 * for the acknowledgement alone. If somebody comes to need it, the ops are sent again on the other lane.
 *
 * The request is still the keepalive, so ops ride only if a busy server will serve it first all the same.
 */
#include "lockclient/session/internal.h"

#include <string.h>

/* Their grants must not wait. Past a few calls, looking costs more than a rest saves. */
static bool may_await_other_keys(const struct link *link, const struct key_state *key)
{
	enum { MOST_CALLS = 16 };
	if (HASH_CNT(state.hh, link->calls) > MOST_CALLS)
		return true;
	for (const struct lock_call *call = link->calls; call; call = call->state.hh.next)
		if (call->state.key != key)
			return true;
	return false;
}

void rest_after_park(struct session *session, struct link *link, const struct reply *reply)
{
	const struct event *last = reply->event_count ? &reply->events[reply->event_count - 1] : NULL;
	if (last && last->kind == EVENT_GRANTED && !may_await_other_keys(link, mirror_find(session, last->key)))
		link->stream.rests_until_ms = session->now + PARK_REST_MS;
}

static bool can_ride(const struct link *link, const struct queued_op *queued)
{
	switch (queued->op.kind) {
	case OP_CHANGE:
		return true;
	case OP_UNLOCK:
	case OP_DOWNGRADE:
		return !call_find(link, queued->number);
	case OP_LOCK:
		return queued->op.wait == WAIT_WAKE;
	default:
		return false;
	}
}

/* No less than the op's JSON. A byte of a key may be escaped as \", and one of a label as \\xNN. */
static size_t most_bytes_of(const struct op *op)
{
	enum { OTHER_FIELDS_BYTES = 320 };
	size_t key = op->key ? strlen(op->key) : 0;
	size_t command = op->label.command ? strlen(op->label.command) : 0;
	size_t path = op->label.path ? strlen(op->label.path) : 0;
	return OTHER_FIELDS_BYTES + 2 * key + 5 * (command + path);
}

/* A request repeats every op that is not acknowledged. A server from before permits defers any that has ops. */
static bool stays_a_keepalive(const struct link *link)
{
	enum { BARE_REQUEST_BYTES = 512 };
	size_t bytes = BARE_REQUEST_BYTES;
	const struct queued_op *queued;
	TAILQ_FOREACH(queued, &link->ops, entry) {
		bytes += most_bytes_of(&queued->op);
		if (bytes > KEEPALIVE_BYTES)
			return false;
	}
	return link->stream.features & FEATURE_PERMITS;
}

bool rest_ends_with_ops(const struct link *link)
{
	uint64_t on_their_way = ops_on_their_way(link, LANE_OPS);
	if (!link->stream.rests_until_ms || !link->in_touch || link->stream.ops_made <= on_their_way)
		return false;
	if (!stays_a_keepalive(link))
		return false;
	for (const struct queued_op *queued = TAILQ_LAST(&link->ops, op_queue); queued && queued->number > on_their_way;
	     queued = TAILQ_PREV(queued, op_queue, entry))
		if (!can_ride(link, queued))
			return false;
	return true;
}

void rest_hurry_acknowledgement(struct link *link)
{
	link->stream.rests_until_ms = 0;
	link->stream.batches[LANE_PARK] = (struct batch){ 0 };
}
