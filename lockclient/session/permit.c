/* Releases that return before their acknowledgement. A grant's permit allows that on its key, until the next grant,
 * question or assert there. Meanwhile the server refuses no try without this mount's answer, which follows the release.
 *
 * The search for deadlocks asks no question. One server gets ops in order, but two do not:
 *
 *   process 1   unlocks A, and returns. The unlock is slow on its way to A's server
 *   process 2   holds B, and waits for A
 *   process 1   waits for B, at another server. The two servers' graphs now show a cycle
 *
 * So a wait that could be part of a cycle is held back until its owner's releases have arrived.
 */
#include "lockclient/session/internal.h"

/* Only a server on this very host answers within the first. Between the two, its caches may just be cold. */
enum { NEAR_US = 150, FAR_US = 1000 };

void permit_note_round_trip(struct link *link, int64_t took_us)
{
	link->is_near = took_us > 0 && took_us < (link->is_near ? FAR_US : NEAR_US);
}

bool permit_allows_return(const struct session *session, const struct key_state *key, const struct lock_call *call)
{
	const struct link *link = link_of(session, key);
	if (!key->has_permit || !link || !link->in_touch || is_in_doubt(session, key->slot))
		return false;
	/* Another thread would have to send it, which pays here only if it can share a request with other calls. */
	if (link->is_near && !link->calls)
		return false;
	bool has_caller_to_hurry = call->action != CALL_RELEASE && !class_is_guard(call->lock.class);
	/* A wait of another thread is at its server already, and cannot be held back. */
	const struct lock_owner *owner = lock_owner_find(&session->party, call->lock.class, call->lock.owner);
	bool owner_waits = owner && owner->wait_count > 0;
	return has_caller_to_hurry && !owner_waits;
}

static bool is_release_by(const struct op *op, const struct lock *lock)
{
	bool is_release = op->kind == OP_UNLOCK || op->kind == OP_DOWNGRADE;
	return is_release && op->lock.class == lock->class && op->lock.owner == lock->owner;
}

/* Not once that server has been away for `timeout`, as the release itself would then not have waited. */
static bool awaits_release_by(const struct session *session, const struct link *link, const struct lock *lock)
{
	const struct queued_op *queued;
	TAILQ_FOREACH(queued, &link->ops, entry)
		if (is_release_by(&queued->op, lock) && session->now < slot_given_up_ms(session, queued->key->slot))
			return true;
	return false;
}

bool permit_holds_back(struct session *session, const struct lock_call *call)
{
	if (!call->state.stamp)
		return false;
	FOR_EACH_LINK(link, session) {
		if (link != link_of(session, call->state.key) && awaits_release_by(session, link, &call->lock)) {
			rest_hurry_acknowledgement(link);
			return true;
		}
	}
	return false;
}
