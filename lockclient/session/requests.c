/* When each lane sends a request, and what its outcome means for the link.
 *
 * A link that is out of touch parks no request, so the end of an outage renews the lease at once. It sends on LANE_OPS,
 * and also on LANE_PARK while it has ops: on a slow link or at a busy server, only a bare keepalive may get through.
 */
#include "lockclient/session/internal.h"

#include <stdio.h>
#include <string.h>

enum { FIRST_PATIENCE_MS = 2000, LEAST_PATIENCE_MS = 250 };

static bool needs_seed(const struct session *session)
{
	FOR_EACH_LINK(link, session)
		if (!link->failing_since_ms)
			return false;
	return session->config->server_count && !session->config->local && !session->closing;
}

static bool has_request(const struct session *session, const struct link *link, enum lane lane)
{
	if (link->index == 0)
		return lane == LANE_OPS && needs_seed(session);
	if (!link->server)
		return false;
	if (lane == LANE_PARK)
		return (link->in_touch || !TAILQ_EMPTY(&link->ops)) && !session->closing;
	if (!link->in_touch || session->closing)
		return true;
	return link->stream.ops_made > ops_on_their_way(link, LANE_PARK) && !rest_ends_with_ops(link);
}

int64_t session_request_due(const struct session *session, unsigned index, enum lane lane)
{
	const struct link *link = index < session->link_count ? session->links[index] : NULL;
	if (!link || link->lanes[lane].in_flight || !has_request(session, link, lane))
		return NEVER;
	bool rests = lane == LANE_PARK && !rest_ends_with_ops(link);
	return later(link->lanes[lane].not_before_ms, rests ? link->stream.rests_until_ms : 0);
}

int64_t link_patience_ms(const struct link *link)
{
	return link->lease_ms ? later(patience_ms(link->lease_ms), LEAST_PATIENCE_MS) : FIRST_PATIENCE_MS;
}

/* After a pause of this mount, little of the lease may be left. */
static int64_t park_time(const struct session *session, const struct link *link)
{
	int64_t spare_ms = link->stream.lease.doubt_ms - session->now - patience_ms(link->lease_ms);
	return later(0, earlier(park_ms(link->lease_ms), spare_ms));
}

static uint64_t own_features(const struct session *session)
{
	uint64_t features = ALL_FEATURES & ~session->config->withheld_features;
	/* A poll that overtook the unlock before it would cost a whole interval. */
	if (session->config->poll)
		features &= ~(uint64_t)FEATURE_PERMITS;
	return session->hooks.check_marker ? features : features & ~(uint64_t)FEATURE_MARKERS;
}

static struct introduction own_introduction(const struct session *session)
{
	struct introduction introduction = session->config->introduction;
	introduction.marker_inode = session->numbering;
	if (own_features(session) & FEATURE_MARKERS)
		introduction.marker_seen = session->marker_seen;
	return introduction;
}

static void fill_request(struct session *session, struct link *link, enum lane lane, struct request *request)
{
	request->seen = link->stream.events_seen;
	request->features = own_features(session);
	request->round_trip_ms = link->round_trip_ms;
	request->recovering = link->recovering;
	if (!session->enrolled && !session->closing) {
		request->join = later(link->clock, 1);
		request->roll_call = link->roll_call;
	}
	if (!link->stream.introduced)
		request->introduction = own_introduction(session);
	link->stream.batches[lane] = (struct batch){ 0 };
	if (lane == LANE_PARK && rest_ends_with_ops(link)) {
		/* With ops, only its `park_ms` shows that it is a keepalive. */
		request->park_ms = later(1, earlier(park_time(session, link), WAITING_PARK_MS));
		ops_fill_request(session, link, lane, request);
	} else if (lane == LANE_PARK) {
		request->park_ms = link->in_touch ? park_time(session, link) : 0;
	} else if (session->closing) {
		changes_fill_close(session, link, request);
		session->batch[request->op_count++] = (struct op){ .kind = OP_CLOSE };
		request->first_op = 1;
	} else {
		ops_fill_request(session, link, lane, request);
	}
	link->stream.rests_until_ms = 0;
}

static void note_silence(const struct session *session, struct link *link)
{
	if (!link->silent_since_ms)
		link->silent_since_ms = later(session->now, 1);
}

bool session_next_request(struct session *session, unsigned index, enum lane lane, int64_t now,
			  struct request *ret_request, struct ticket *ret_ticket)
{
	if (now < session_request_due(session, index, lane))
		return false;
	session_enter(session, now);
	struct link *link = session->links[index];
	*ret_request = (struct request){
		.service = session->service,
		.server = link->server,
		.session = session->party.id,
		.serial = ++session->serial,
		.epoch = index ? link->epoch : session->epoch,
	};
	memcpy(ret_request->proof, session->proof, PROOF_BYTES);
	if (index)
		fill_request(session, link, lane, ret_request);
	else
		(void)snprintf(link->address, sizeof link->address, "%s",
			       session->config->servers[session->next_seed++ % session->config->server_count]);

	ret_ticket->link = index;
	ret_ticket->lane = lane;
	ret_ticket->server = link->server;
	ret_ticket->session = session->party.id;
	ret_ticket->sent_ms = session->now;
	ret_ticket->timeout_ms = ret_request->park_ms + link_patience_ms(link);
	memcpy(ret_ticket->address, link->address, sizeof link->address);
	if (!ret_request->park_ms)
		note_silence(session, link);
	link->lanes[lane].in_flight = true;
	link->lanes[lane].closes = session->closing;
	session->counters.requests++;
	return true;
}

/* The link that the ticket still speaks for, or NULL. */
static struct link *redeem(struct session *session, const struct ticket *ticket)
{
	struct link *link = session->links[ticket->link];
	link->lanes[ticket->lane].in_flight = false;
	if (session->closing && !link->lanes[ticket->lane].closes)
		return NULL;
	return link->server == ticket->server && ticket->session == session->party.id ? link : NULL;
}

/* The first repeat is immediate: a kept connection may just have been dropped, or a join have quoted an old clock. */
static void back_off(struct session *session, struct link *link, enum lane lane)
{
	bool waits = link->lanes[lane].failed || link->index == 0;
	link->lanes[lane].not_before_ms = waits ? session->now + retry_pause_ms(session, link) : 0;
	link->lanes[lane].failed = true;
}

static void fail(struct session *session, struct link *link, enum lane lane)
{
	bool is_repeat = link->lanes[lane].failed;
	session->counters.failed_requests++;
	back_off(session, link, lane);
	if (link->index == 0)
		return;
	link->in_touch = false;
	note_silence(session, link);
	if (!link->failing_since_ms)
		link->failing_since_ms = later(session->now, 1);
	probe_link_done(session, link);
	bool is_from_stale_list = !link->stream.introduced && link->listed_epoch < session->epoch;
	if (is_repeat && (session->closing ? !session->closed_with_locks : is_from_stale_list))
		link_retire(session, link);
}

void session_on_failure(struct session *session, const struct ticket *ticket, int64_t now)
{
	session_enter(session, now);
	struct link *link = redeem(session, ticket);
	if (link) {
		link->refused_pause_ms = 0;
		fail(session, link, ticket->lane);
	}
	session_leave(session);
}

void session_on_denial(struct session *session, const struct ticket *ticket, int64_t now)
{
	session_enter(session, now);
	struct link *link = redeem(session, ticket);
	if (link) {
		retry_note_refusal(session, link, 0);
		fail(session, link, ticket->lane);
	}
	session_leave(session);
}

static void accept_reply(struct session *session, struct link *link, const struct ticket *ticket,
			 const struct reply *reply)
{
	if (!link->in_touch)
		session_notify(session, NOTICE_CONNECTED, link->address);
	/* The two lanes' replies can overtake each other, so one lane keeps this up to date. */
	if (!link->in_touch || ticket->lane == LANE_PARK)
		link->recovering = reply->recovering;
	session->enrolled = link->in_touch = link->stream.introduced = true;
	session->lease_ms = link->lease_ms = reply->lease_ms;
	link->failing_since_ms = link->silent_since_ms = 0;
	link->lanes[ticket->lane].failed = false;
	link->lanes[ticket->lane].not_before_ms = 0;
	link->stream.features = reply->features & own_features(session);
	if (ticket->lane == LANE_OPS) {
		int64_t took_ms = session->now - ticket->sent_ms;
		link->round_trip_ms = later(took_ms, (link->round_trip_ms + took_ms) / 2);
		permit_note_round_trip(link, ticket->took_us);
	}

	slots_renew(session, link, ticket, reply);
	stream_receive(session, link, reply);
	session->retry_held |= session->held_count > 0;
	if (ticket->lane == LANE_PARK)
		rest_after_park(session, link, reply);
	/* The server was too short of memory to apply any op. */
	bool applied_none = link->stream.ops_applied < link->stream.batches[LANE_OPS].first;
	if (ticket->lane == LANE_OPS && applied_none && !reply->event_count)
		link->lanes[LANE_OPS].not_before_ms = session->now + RECONNECT_MS;
}

static void hear_from_owner(struct session *session, struct link *link, const struct ticket *ticket,
			    const struct reply *reply)
{
	if ((reply->status == STATUS_LOST || reply->status == STATUS_STRANGER) && session->closing) {
		link_retire(session, link);
	} else if (reply->status == STATUS_LOST) {
		session_mark_lost(session, reply->reason);
		back_off(session, link, ticket->lane);
	} else if (reply->status == STATUS_STRANGER) {
		slots_distrust(session);
		session->enrolled = false;
		fail(session, link, ticket->lane);
	} else if (reply->status == STATUS_OK && reply->lease_ms > 0 && !session->closing) {
		accept_reply(session, link, ticket, reply);
	} else {
		fail(session, link, ticket->lane);
	}
}

static void hear(struct session *session, struct link *link, const struct ticket *ticket, const struct reply *reply)
{
	if (!session->service)
		session->service = reply->service;
	if (reply->server && reply->server == link->server) {
		link->clock = reply->clock;
		marker_on_reply(session, link, reply);
	}
	if (reply->status == STATUS_REFUSED)
		retry_note_refusal(session, link, reply->lease_ms);
	else if (!reply->roll_call) /* which comes before each refusal of a copy */
		link->refused_pause_ms = 0;
	if (reply->status == STATUS_REFUSED || !reply->server || reply->service != session->service) {
		fail(session, link, ticket->lane);
		return;
	}
	if (link->index == 0) {
		back_off(session, link, ticket->lane);
		links_learn(session, ticket, reply);
	} else if (reply->server != link->server) {
		link_retire(session, link);
		links_learn(session, ticket, reply);
	} else {
		/* While the epochs differ, the server sends its list again. */
		if ((session->closing || links_learn(session, ticket, reply)) && reply->member_count)
			link->epoch = reply->epoch;
		hear_from_owner(session, link, ticket, reply);
	}
}

void session_on_reply(struct session *session, const struct ticket *ticket, const struct reply *reply, int64_t now)
{
	session_enter(session, now);
	struct link *link = redeem(session, ticket);
	if (link)
		hear(session, link, ticket, reply);
	session_leave(session);
}
