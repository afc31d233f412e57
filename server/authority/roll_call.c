/* Roll calls: the live mounts look at their volumes' markers afresh, for whoever is about to make or change one.
 *
 * The server keeps nothing for the caller, who asks again and again with the roll call's number. An answer counts for
 * its own roll call and every earlier one, as its look began after those did.
 */
#include "server/authority/internal.h"

uint64_t roll_call_number(struct authority *authority, const struct request *request)
{
	bool is_running = request->roll_call && request->roll_call <= authority->roll_calls;
	return is_running ? request->roll_call : ++authority->roll_calls;
}

bool roll_call_ask(struct authority *authority, struct peer *peer, uint64_t number)
{
	if (!(peer->features & FEATURE_MARKERS) || peer->roll_call_answered >= number)
		return false;
	if (peer->roll_call_asked > peer->roll_call_answered)
		return true;
	struct event event = { .kind = EVENT_CHECK_MARKER, .question = authority->roll_calls };
	if (event_send(authority, peer, event) == 0)
		peer->roll_call_asked = event.question;
	return true;
}

void roll_call_take_answer(struct peer *peer, const struct op *op)
{
	if (peer->marker_inode && op->marker.state == MARKER_IS_PRESENT)
		peer->marker_seen = op->marker.inode;
	if (!op->question || op->question != peer->roll_call_asked)
		return;
	peer->roll_call_answered = op->question;
	if (op->marker.state != MARKER_IS_UNKNOWN || !marker_state_is_bad(peer->marker.state))
		peer->marker = op->marker;
}

static bool may_be_live(const struct authority *authority, const struct peer *peer)
{
	bool may_return = peer->awaited && authority->now < peer->awaited_until_ms;
	return !peer->ended && (may_return || !peer_is_silent(authority, peer));
}

/* The roster lists it, but it has yet to tell this server its volume and its features. */
static bool is_unheard(const struct peer *peer)
{
	return !peer->volume && !peer->serial;
}

static void add_witness(struct authority *authority, const struct peer *peer, struct marker_look marker,
			struct reply *reply)
{
	for (size_t i = 0; i < reply->witness_count; i++) {
		const struct witness *other = &authority->witnesses[i];
		if (other->marker.state == marker.state && strcmp(other->volume, peer->volume) == 0)
			return;
	}
	if (reply->witness_count == LIMIT_WITNESSES)
		return;
	authority->witnesses[reply->witness_count++] = (struct witness){
		.host = peer->host ? peer->host : "",
		.mountpoint = peer->mountpoint ? peer->mountpoint : "",
		.volume = peer->volume,
		.path_keys = !peer->marker_inode,
		.marker = marker,
	};
}

static bool is_same_text(const char *a, const char *b)
{
	return a && b && strcmp(a, b) == 0;
}

/* A mount that gives a session up leaves it behind, silent, and answers in its next one. */
static bool has_content_successor(const struct authority *authority, const struct peer *peer)
{
	for (const struct peer *other = authority->peers; other; other = other->hh.next) {
		bool is_same_mount = peer_is_of_volume(other, peer->volume) && is_same_text(other->host, peer->host) &&
				     is_same_text(other->mountpoint, peer->mountpoint);
		bool knows_better = other->roll_call_answered > peer->roll_call_answered;
		if (is_same_mount && knows_better && other->marker.state == MARKER_IS_PRESENT)
			return true;
	}
	return false;
}

/* `volume` may be NULL, for every volume; only the mounts in trouble are then named. An old answer counts there,
 * as a silent mount may come back with its locks. It does not for one volume, whose caller watches for a change. */
static void call_on(struct authority *authority, struct peer *peer, const char *volume, struct reply *reply)
{
	if (is_unheard(peer)) {
		reply->unanswered += may_be_live(authority, peer);
		return;
	}
	if (peer->ended || !peer->volume || (volume && !peer_is_of_volume(peer, volume)))
		return;
	if (may_be_live(authority, peer))
		reply->unanswered += roll_call_ask(authority, peer, reply->roll_call);
	bool has_answered = peer->roll_call_answered >= reply->roll_call;
	struct marker_look fresh = has_answered ? peer->marker : (struct marker_look){ .state = MARKER_IS_UNKNOWN };
	if (volume)
		add_witness(authority, peer, fresh, reply);
	else if (marker_state_is_bad(peer->marker.state) && (has_answered || !has_content_successor(authority, peer)))
		add_witness(authority, peer, peer->marker, reply);
}

void roll_call_serve(struct authority *authority, const struct request *request, struct reply *reply)
{
	bool knows_roster = is_valid(authority) && (authority->owned || authority->shared);
	if (!knows_roster || !(authority->features & FEATURE_MARKERS))
		return;
	reply->roll_call = roll_call_number(authority, request);
	reply->witnesses = authority->witnesses;
	/* With the roster lost, any number of mounts may be on their way back. */
	reply->unanswered = authority->now < authority->blind_until_ms;
	for (struct peer *peer = authority->peers; peer; peer = peer->hh.next)
		call_on(authority, peer, request->introduction.volume, reply);
}
