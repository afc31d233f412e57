/* A session's standing: joining, revocation and the durable roster.
 *
 * A session is served only while the roster lists it. Its locks pass on only when the roster durably does not and
 * its lease is over, or when it has closed. So no later server can let it reclaim a lock that another has had.
 */
#include "server/authority/internal.h"

#include <errno.h>
#include <stdlib.h>

/* Ended sessions are remembered for a while too. */
enum { MOST_RECORDS = 4 * LIMIT_SESSIONS };

struct peer *peer_find(const struct authority *authority, uint64_t session)
{
	struct peer *peer;
	HASH_FIND(hh, authority->peers, &session, sizeof session, peer);
	return peer;
}

static struct peer *peer_new(struct authority *authority, uint64_t session)
{
	struct peer *peer = calloc(1, sizeof *peer);
	if (!peer)
		return NULL;
	peer->party.id = session;
	peer->heard_ms = authority->now;
	STAILQ_INIT(&peer->events);
	HASH_ADD(hh, authority->peers, party.id, sizeof session, peer);
	if (HASH_ADDED(peer))
		return peer;
	free(peer);
	return NULL;
}

/* It has no locks, waiters or reservations left. */
void peer_free(struct authority *authority, struct peer *peer)
{
	stream_answer_parked(authority, peer);
	stream_discard_events(peer, peer->events_made);
	questions_forget_peer(peer);
	permits_forget_peer(peer);
	changes_leave(authority, peer);
	slots_await(authority, peer, 0);
	if (peer->tasks_queued)
		TAILQ_REMOVE(&authority->with_tasks, peer, task_entry);
	if (peer->has_news)
		LIST_REMOVE(peer, news_entry);
	HASH_DEL(authority->peers, peer);
	free(peer->host);
	free(peer->mountpoint);
	free(peer->volume);
	free(peer->release);
	free(peer);
}

static void ask_store(struct authority *authority, struct peer *peer, enum roster_action action)
{
	unsigned bit = 1U << action;
	if (peer->tasks_asked & bit)
		return;
	if (!peer->tasks_queued)
		TAILQ_INSERT_TAIL(&authority->with_tasks, peer, task_entry);
	peer->tasks_asked |= bit;
	peer->tasks_queued |= bit;
}

bool authority_next_task(struct authority *authority, struct roster_task *ret_task)
{
	struct peer *peer = TAILQ_FIRST(&authority->with_tasks);
	if (!peer)
		return false;
	*ret_task = (struct roster_task){ (enum roster_action)__builtin_ctz(peer->tasks_queued), peer->party.id };
	peer->tasks_queued &= peer->tasks_queued - 1;
	if (!peer->tasks_queued)
		TAILQ_REMOVE(&authority->with_tasks, peer, task_entry);
	return true;
}

static bool is_recent(const struct authority *authority, int64_t clock)
{
	return clock <= later(authority->now, 1) && authority->now - clock <= join_window_ms(authority->lease_ms);
}

static struct peer *meet(struct authority *authority, const struct request *request, struct reply *ret_refusal)
{
	*ret_refusal = (struct reply){ .status = STATUS_RETRY, .reason = "the server is not ready for this session" };
	/* A single server learns only with its slots whether its roster can be trusted. */
	if (!is_valid(authority) || !(authority->owned || authority->shared) ||
	    HASH_COUNT(authority->peers) >= MOST_RECORDS || (request->join && !is_recent(authority, request->join)))
		return NULL;
	/* It must know before it is listed, as a later server would take the entry for proof that its locks stood. */
	if (!request->join && authority->now < authority->blind_until_ms) {
		*ret_refusal = (struct reply){ .status = STATUS_STRANGER, .reason = "the server has lost its roster" };
		return NULL;
	}
	if (request->join && !admission_allows(authority, &request->introduction, ret_refusal))
		return NULL;
	struct peer *peer = peer_new(authority, request->session);
	if (peer)
		ask_store(authority, peer, request->join ? ROSTER_ENROL : ROSTER_CHECK);
	return peer;
}

struct peer *peer_admit(struct authority *authority, const struct request *request, struct reply *ret_refusal)
{
	struct peer *peer = peer_find(authority, request->session);
	if (!peer)
		peer = meet(authority, request, ret_refusal);
	if (!peer)
		return NULL;
	if (changes_join(authority, peer, request->introduction.volume) < 0 ||
	    spellings_learn(authority, peer, &request->introduction) < 0) {
		*ret_refusal = (struct reply){ .status = STATUS_RETRY, .reason = "the server is short of memory" };
		return NULL;
	}
	admission_introduce(authority, peer, &request->introduction);
	return peer;
}

static void end(struct authority *authority, struct peer *peer, const char *reason)
{
	if (peer->ended)
		return;
	peer->ended = true;
	peer->end_reason = reason;
	stream_note_news(authority, peer);
}

static bool is_lease_over(const struct authority *authority, const struct peer *peer)
{
	return authority->now >= peer->expires_ms && (!peer->awaited || authority->now >= peer->awaited_until_ms);
}

/* Another member renews it until its next look at the roster, less than a lease away, and then for one lease. */
static bool is_quiet_everywhere(const struct authority *authority, const struct peer *peer)
{
	if (!authority->shared)
		return authority->owned && is_lease_over(authority, peer);
	return peer->roster == ROSTER_REVOKED && is_lease_over(authority, peer) &&
	       authority->now >= peer->roster_changed_ms + 3 * authority->longest_lease_ms;
}

/* Takes an ended session as far as it can safely go now. */
static void wind_up(struct authority *authority, struct peer *peer)
{
	while (peer->waiters)
		waiter_free(authority, peer->waiters);
	if (peer->closed || (peer->reported && peer->roster != ROSTER_LISTED)) {
		if (peer->closed || authority->now >= peer->expires_ms)
			keys_drop_peer(authority, peer);
		if (peer->closed || peer->roster == ROSTER_ABSENT || is_lease_over(authority, peer))
			slots_await(authority, peer, 0);
	}
	if (!is_valid(authority) || (peer->reported && peer->roster == ROSTER_ABSENT))
		return;
	if (peer->closed || is_quiet_everywhere(authority, peer))
		ask_store(authority, peer, ROSTER_FORGET);
	else if (peer->roster != ROSTER_REVOKED)
		ask_store(authority, peer, ROSTER_REVOKE);
}

/* Changes no key, so a pass over a queue may call it. wind_up does the rest. */
void peer_revoke(struct authority *authority, struct peer *peer, const char *reason)
{
	if (peer->ended)
		return;
	end(authority, peer, reason);
	authority_notify(authority, AUTHORITY_REVOKED, peer, reason);
	ask_store(authority, peer, is_quiet_everywhere(authority, peer) ? ROSTER_FORGET : ROSTER_REVOKE);
}

void peer_close(struct authority *authority, struct peer *peer)
{
	if (!peer->ended)
		authority_notify(authority, AUTHORITY_LEFT, peer, NULL);
	end(authority, peer, "the mount closed its session");
	peer->closed = true;
	wind_up(authority, peer);
}

static void expire(struct authority *authority, struct peer *peer, const char *reason)
{
	if (peer->ended || !is_valid(authority) || authority->now < authority->no_revoke_before_ms)
		return;
	authority->counters.expiries++;
	peer_revoke(authority, peer, reason);
}

bool peer_is_in_the_way(struct authority *authority, struct peer *peer)
{
	if (authority->now < peer->expires_ms)
		return false;
	expire(authority, peer, "its lease ran out, and another host needed its lock");
	return true;
}

static void expire_if_due(struct authority *authority, struct peer *peer)
{
	int64_t silent_ms = authority->now - peer->heard_ms;
	bool empty = !peer->party.span_count && !peer->reservation_count;
	if (peer->awaited && is_lease_over(authority, peer))
		expire(authority, peer, "it did not return within a lease of a restart or failover");
	else if (peer->awaited && authority->now >= peer->awaited_until_ms + 2 * authority->lease_ms)
		expire(authority, peer, "it took too long to hand in its locks");
	else if (!peer->awaited && empty && !authority->shared && authority->owned &&
		 silent_ms > 2 * authority->lease_ms)
		expire(authority, peer, "it was silent and held nothing");
	else if (silent_ms > authority->longest_lease_ms + ABANDON_MS)
		expire(authority, peer, "it was silent for an hour");
}

void peer_tick(struct authority *authority, struct peer *peer)
{
	if (peer->reported)
		expire_if_due(authority, peer);
	if (!peer->ended)
		return;
	wind_up(authority, peer);
	if (peer->reported && peer->roster == ROSTER_ABSENT && authority->now >= peer->expires_ms &&
	    authority->now >= peer->roster_changed_ms + authority->lease_ms)
		peer_free(authority, peer);
}

static void welcome(struct authority *authority, struct peer *peer)
{
	if (authority->now < authority->blind_until_ms) {
		slots_await(authority, peer, authority->blind & authority->recovering);
		peer->awaited_until_ms = authority->blind_until_ms;
	}
	if (peer->tasks_asked & 1U << ROSTER_ENROL) {
		authority->counters.joins++;
		authority_notify(authority, AUTHORITY_JOINED, peer, NULL);
	}
	if (peer->parked && is_valid(authority))
		stream_renew(authority, peer);
	stream_answer_parked(authority, peer);
}

int authority_roster(struct authority *authority, uint64_t session, enum roster_state state, int64_t now)
{
	authority_enter(authority, now);
	struct peer *peer = peer_find(authority, session);
	if (!peer && state != ROSTER_ABSENT && !(peer = peer_new(authority, session)))
		return -ENOMEM;
	if (!peer || (peer->reported && peer->roster == state))
		return 0;
	peer->reported = true;
	peer->roster = state;
	peer->roster_changed_ms = authority->now;
	if (state != ROSTER_LISTED)
		end(authority, peer, "the lock service has revoked the session");
	else if (!peer->ended)
		welcome(authority, peer);
	peer->tasks_asked = peer->tasks_queued;
	if (peer->ended)
		wind_up(authority, peer);
	authority_leave(authority);
	return 0;
}

bool authority_evict(struct authority *authority, uint64_t session, int64_t now)
{
	struct peer *peer = peer_find(authority, session);
	if (!peer || !peer->reported || peer->roster == ROSTER_ABSENT)
		return false;
	authority_enter(authority, now);
	authority->counters.evictions += !peer->ended;
	peer_revoke(authority, peer, "an administrator evicted it");
	authority_leave(authority);
	return true;
}
