/* Takes dead mounts that held nothing off the roster, where each would delay the next recovery by a lease.
 *
 * No member can judge that alone: a mount that is silent here may hold locks elsewhere. So each marks its own slots
 * in the session's entry, and the one that completes the set revokes the session.
 */
#include "server/store/cluster/state.h"

#include "core/key.h"
#include "server/authority/inspect.h"

enum { SILENT_LEASES = 2 };

struct census {
	const struct roster *roster;
	struct cluster_records *writes;
	uint64_t owned, granting;
	int64_t long_silence_ms, listening_ms;
	bool changed;
};

static void judge_session(void *context, const struct session_view *view)
{
	struct census *census = context;
	const struct bucket_entry *known =
		bucket_find(&census->roster->buckets[bucket_of(view->session)], view->session);
	if (!known || known->state != ROSTER_LISTED)
		return;
	bool is_idle = view->silent_ms > census->long_silence_ms && census->listening_ms > census->long_silence_ms &&
		       !view->locks && !view->delegations;
	uint64_t idle = (known->idle & ~census->owned) | (is_idle ? census->granting : 0);
	if (idle == known->idle)
		return;
	census->changed = true;
	struct bucket *bucket = roster_edit(census->roster, census->writes, view->session);
	struct bucket_entry *entry = bucket ? bucket_find(bucket, view->session) : NULL;
	if (!entry || entry->state != ROSTER_LISTED)
		return;
	entry->state = idle == ALL_SLOTS ? ROSTER_REVOKED : ROSTER_LISTED;
	entry->idle = idle == ALL_SLOTS ? 0 : idle;
}

void census_propose(struct cluster *cluster, const struct authority *authority, int64_t now)
{
	if (!cluster->serving || now < cluster->census_due || now >= cluster->valid_until)
		return;
	uint64_t owned = authority_owned_slots(authority);
	struct census census = {
		.roster = &cluster->roster,
		.writes = &cluster->transaction.writes,
		.owned = owned,
		.granting = owned & ~authority_recovering_slots(authority),
		.long_silence_ms = SILENT_LEASES * cluster->config->lease_ms,
		.listening_ms = now - cluster->valid_since,
	};
	authority_each_session(authority, now, judge_session, &census);
	/* The write may fail, so only a census that finds nothing to change is done. */
	if (!census.changed)
		cluster->census_due = now + cluster->config->lease_ms / 8;
}
