/* How soon a failed request is made again. An outage may end at any moment, so that is soon. A refusal lasts until an
 * administrator acts, so the pauses grow, but not while one could cost a lock. */
#include "lockclient/session/internal.h"

/* A server that comes back waits a lease for its mounts, and honours a join for half of one. */
void retry_note_refusal(const struct session *session, struct link *link, int64_t lease_ms)
{
	int64_t longest_ms = REFUSED_RETRY_MAX_MS;
	if (session->lease_ms)
		longest_ms = earlier(longest_ms, park_ms(session->lease_ms));
	if (lease_ms)
		longest_ms = earlier(longest_ms, park_ms(lease_ms));
	link->refused_pause_ms = earlier(later(2 * link->refused_pause_ms, RECONNECT_MS), longest_ms);
}

/* The link that asks who is there is needed only as often as the most eager of the others. */
static int64_t wanted_pause_ms(const struct session *session, const struct link *link)
{
	if (link->index || link->refused_pause_ms || !link_after(session, NULL))
		return link->refused_pause_ms;
	int64_t pause_ms = NEVER;
	FOR_EACH_LINK(other, session)
		pause_ms = earlier(pause_ms, other->refused_pause_ms);
	return pause_ms;
}

/* A lock survives `latchd --adopt` only if the mount has joined again before the lock comes into doubt. So the pauses
 * shrink as that moment nears, and stay short until the lease is over. */
int64_t retry_pause_ms(const struct session *session, const struct link *link)
{
	int64_t pause_ms = wanted_pause_ms(session, link);
	int64_t next_doubt_ms = session_next_doubt(session, session->now - park_ms(session->lease_ms));
	if (next_doubt_ms != NEVER)
		pause_ms = earlier(pause_ms, (next_doubt_ms - session->now) / 4);
	return later(pause_ms, RECONNECT_MS);
}
