/* Requests in, replies out: the two numbered streams, the lease and the parked request. */
#include "core/text.h"
#include "server/authority/internal.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static struct queued_event *event_with_room(const char *key, size_t room)
{
	size_t size = key ? strlen(key) + 1 : 1;
	struct queued_event *queued = malloc(sizeof *queued + size + room);
	if (queued)
		memcpy(queued->key, key ? key : "", size);
	return queued;
}

struct queued_event *event_new(const char *key)
{
	return event_with_room(key, 0);
}

void stream_note_news(struct authority *authority, struct peer *peer)
{
	if (peer->parked && !peer->has_news) {
		peer->has_news = true;
		LIST_INSERT_HEAD(&authority->with_news, peer, news_entry);
	}
}

void event_post(struct authority *authority, struct peer *peer, struct queued_event *queued, struct event event)
{
	event.key = event.key ? queued->key : NULL;
	event.after = peer->applied;
	queued->event = event;
	queued->posted_ms = authority->now;
	STAILQ_INSERT_TAIL(&peer->events, queued, entry);
	peer->events_made++;
	stream_note_news(authority, peer);
}

int event_send(struct authority *authority, struct peer *peer, struct event event)
{
	struct queued_event *queued = event_with_room(event.key, size_of_text(event.host) + size_of_text(event.path));
	if (!queued)
		return -ENOMEM;
	char *end = queued->key + strlen(queued->key) + 1;
	event.host = copy_text(&end, event.host);
	event.path = copy_text(&end, event.path);
	event_post(authority, peer, queued, event);
	return 0;
}

void stream_discard_events(struct peer *peer, uint64_t through)
{
	for (; peer->events_seen < through; peer->events_seen++) {
		struct queued_event *queued = STAILQ_FIRST(&peer->events);
		STAILQ_REMOVE_HEAD(&peer->events, entry);
		free(queued);
	}
}

static void send_reply(struct authority *authority, void *connection, uint64_t known_epoch, struct reply *reply)
{
	reply->service = authority->service;
	reply->server = authority->server;
	reply->epoch = authority->epoch;
	reply->lease_ms = authority->lease_ms;
	reply->features = authority->features;
	reply->clock = later(authority->now, 1);
	if (known_epoch != authority->epoch || reply->status == STATUS_ELSEWHERE) {
		reply->members = authority->members;
		reply->member_count = authority->member_count;
	}
	authority->hooks.reply(authority->hooks.context, connection, reply);
}

static void fill_events(struct authority *authority, struct peer *peer, struct reply *reply)
{
	reply->applied = peer->applied;
	reply->first_event = peer->events_seen + 1;
	reply->events = authority->batch;
	size_t text = 0;
	const struct queued_event *queued;
	STAILQ_FOREACH(queued, &peer->events, entry) {
		text += strlen(queued->key) + size_of_text(queued->event.host) + size_of_text(queued->event.path);
		if (reply->event_count == LIMIT_BATCH || text > LIMIT_BATCH_TEXT) {
			/* The mount must not take an op for done before it has seen all that the op caused. */
			reply->applied = queued->event.after ? queued->event.after - 1 : 0;
			break;
		}
		struct event *event = &authority->batch[reply->event_count++];
		*event = queued->event;
		if (event->kind == EVENT_CHANGE)
			event->change.age_ms += authority->now - queued->posted_ms;
	}
	if (peer->events_sent < peer->events_seen + reply->event_count)
		peer->events_sent = peer->events_seen + reply->event_count;
}

static void answer(struct authority *authority, struct peer *peer, void *connection, uint64_t known_epoch, bool renewed)
{
	struct reply reply = { .status = STATUS_RETRY };
	if (peer->ended) {
		reply.status = STATUS_LOST;
		reply.reason = peer->end_reason;
	} else if (!is_valid(authority)) {
		reply.reason = "the server cannot confirm that it owns its keys";
	} else if (!renewed) {
		reply.reason = "the server has not yet stored this session";
	} else if (changes_greet(authority, peer) < 0 || slots_announce(authority, peer) < 0) {
		reply.reason = "the server is short of memory";
	} else {
		reply.status = STATUS_OK;
		reply.slots = authority->owned;
		reply.recovering = authority->recovering != 0;
		fill_events(authority, peer, &reply);
	}
	send_reply(authority, connection, known_epoch, &reply);
}

/* A request is parked only once it has renewed the lease, or while its session waits for the store. */
void stream_answer_parked(struct authority *authority, struct peer *peer)
{
	void *connection = peer->parked;
	peer->parked = NULL;
	if (connection)
		answer(authority, peer, connection, peer->parked_epoch,
		       peer->reported && peer->expires_ms >= peer->parked_ms + authority->lease_ms);
}

void stream_announce_recovered(struct authority *authority)
{
	if (authority->recovering || !authority->has_parked_in_recovery)
		return;
	authority->has_parked_in_recovery = false;
	for (struct peer *peer = authority->peers; peer; peer = peer->hh.next)
		if (peer->parked_in_recovery)
			stream_answer_parked(authority, peer);
}

void stream_renew(struct authority *authority, struct peer *peer)
{
	/* After an outage, the first mount to return must not have the others revoked before they can. Such pauses keep
	 * their distance, or mounts that come and go would keep a dead one's locks alive. */
	int64_t pause_ms = park_ms(authority->lease_ms);
	if (peer->expires_ms && authority->now - peer->heard_ms > authority->lease_ms / 2 &&
	    authority->now >= authority->no_revoke_before_ms + pause_ms)
		authority->no_revoke_before_ms = authority->now + pause_ms;
	peer->heard_ms = authority->now;
	peer->expires_ms = authority->now + authority->lease_ms;
	peer->hung_up = false;
	peer->unheard_since_ms = 0;
}

void stream_tick(struct authority *authority, struct peer *peer)
{
	if (authority->now >= peer->parked_until_ms ||
	    (peer->waiters && authority->now >= peer->parked_ms + WAITING_PARK_MS))
		stream_answer_parked(authority, peer);
}

static void apply_ops(struct authority *authority, struct peer *peer, const struct request *request)
{
	if (request->seen > peer->events_made || (request->op_count && request->first_op > peer->applied + 1)) {
		peer_revoke(authority, peer, "its messages were out of step");
		return;
	}
	stream_discard_events(peer, request->seen);
	for (size_t i = 0; i < request->op_count && !peer->ended; i++) {
		uint64_t number = request->first_op + i;
		if (number <= peer->applied)
			continue;
		if (peer->events_made - peer->events_seen >= LIMIT_UNREAD_EVENTS)
			return;
		/* Events that this op causes come after it. */
		peer->applied = number;
		if (op_apply(authority, peer, &request->ops[i], number) < 0) {
			peer->applied--;
			return;
		}
		authority->counters.ops++;
		if (peer->party.span_count + peer->reservation_count > 2 * (size_t)LIMIT_LOCKS_PER_SESSION)
			peer_revoke(authority, peer, "it held far more locks than the limit");
	}
}

static bool asks_to_close(const struct request *request)
{
	return request->op_count && request->ops[request->op_count - 1].kind == OP_CLOSE;
}

/* A closing mount has stopped using its locks, so of all that came before only its notices matter. */
static void close_session(struct authority *authority, struct peer *peer, const struct request *request)
{
	for (size_t i = 0; i < request->op_count && !peer->closed; i++)
		if (request->ops[i].kind == OP_CHANGE)
			changes_take(authority, peer, &request->ops[i]);
	peer_close(authority, peer);
}

static bool may_park(const struct authority *authority, const struct peer *peer, const struct request *request)
{
	if (request->serial <= peer->park_serial || peer->ended || !is_valid(authority))
		return false;
	if (!peer->reported)
		return true;
	if (request->recovering && !authority->recovering)
		return false;
	return request->park_ms > 0 && STAILQ_EMPTY(&peer->events) && request->epoch == authority->epoch &&
	       !peer->to_withdraw && !(authority->owned & ~peer->offered);
}

static void park(struct authority *authority, struct peer *peer, const struct request *request, void *connection)
{
	stream_answer_parked(authority, peer);
	if (peer->reported)
		stream_renew(authority, peer);
	int64_t longest = peer->reported ? earlier(request->park_ms, park_ms(authority->lease_ms)) : RECONNECT_MS;
	peer->parked = connection;
	peer->park_serial = request->serial;
	peer->parked_epoch = request->epoch;
	peer->parked_in_recovery = request->recovering && authority->recovering;
	authority->has_parked_in_recovery |= peer->parked_in_recovery;
	peer->parked_ms = authority->now;
	peer->parked_until_ms = authority->now + longest;
}

static void serve(struct authority *authority, struct peer *peer, const struct request *request, void *connection)
{
	peer->features = request->features & authority->features;
	if (asks_to_close(request))
		close_session(authority, peer, request);
	peer->round_trip_ms = request->round_trip_ms;
	bool renewed = peer->reported && !peer->ended && is_valid(authority);
	if (renewed) {
		/* An older request needs no renewal of its own: one sent after it has had one. */
		if (request->serial > peer->serial) {
			peer->serial = request->serial;
			stream_renew(authority, peer);
		}
		apply_ops(authority, peer, request);
		slots_finish_recovery(authority);
	}
	if (may_park(authority, peer, request))
		park(authority, peer, request, connection);
	else
		answer(authority, peer, connection, request->epoch, renewed && peer->expires_ms);
}

static struct peer *route(struct authority *authority, const struct request *request, struct reply *ret_refusal)
{
	if (!authority->server || !authority->member_count) {
		*ret_refusal = (struct reply){ .status = STATUS_RETRY, .reason = "the server is starting" };
		return NULL;
	}
	if (request->service && request->service != authority->service) {
		admission_refuse_foreign(authority, request, ret_refusal);
		return NULL;
	}
	if (request->service && request->epoch > authority->epoch_shown)
		authority->epoch_shown = request->epoch;
	if (request->server != authority->server) {
		*ret_refusal = (struct reply){ .status = STATUS_ELSEWHERE, .reason = "see the list of members" };
		if (request->calls_roll)
			roll_call_serve(authority, request, ret_refusal);
		return NULL;
	}
	if (request->join && admission_defers(authority, request, ret_refusal))
		return NULL;
	return peer_admit(authority, request, ret_refusal);
}

void authority_receive(struct authority *authority, const struct request *request, void *connection, int64_t now)
{
	authority_enter(authority, now);
	authority->counters.requests++;
	struct reply refusal;
	struct peer *peer = route(authority, request, &refusal);
	if (peer)
		serve(authority, peer, request, connection);
	else
		send_reply(authority, connection, request->epoch, &refusal);
	authority_leave(authority);
}

void authority_note_key_id(struct authority *authority, uint64_t session, const char *key_id)
{
	struct peer *peer = peer_find(authority, session);
	if (peer)
		*stpncpy(peer->key_id, key_id, sizeof peer->key_id - 1) = '\0';
}

void authority_hangup(struct authority *authority, uint64_t session, void *connection, int64_t now)
{
	struct peer *peer = peer_find(authority, session);
	if (!peer || peer->parked != connection)
		return;
	authority_enter(authority, now);
	peer->hung_up = true;
	stream_answer_parked(authority, peer);
	authority_leave(authority);
}
