/* Who may join: the limit of sessions, and one inode numbering for each volume. */
#include "server/authority/internal.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum { FOREIGN_NOTICE_INTERVAL_MS = 60 * 1000 };

/* Whether one of a host's two numbers for the marker is one of the peer's. Two sessions that name different numbers may
 * both be right, if the marker was rewritten and they joined at different members of a cluster. */
static bool numbers_alike(const struct peer *peer, uint64_t named, uint64_t seen)
{
	bool peer_saw_it = peer->marker_seen && (peer->marker_seen == named || peer->marker_seen == seen);
	return peer->marker_inode == named || (seen && peer->marker_inode == seen) || peer_saw_it;
}

static bool agrees_with_another(const struct authority *authority, const struct peer *peer)
{
	for (const struct peer *other = authority->peers; other; other = other->hh.next)
		if (other != peer && peer_is_of_volume(other, peer->volume) &&
		    numbers_alike(other, peer->marker_inode, peer->marker_seen))
			return true;
	return false;
}

/* Hosts that number a volume's files differently would lock different keys, so all its sessions must agree. A join is
 * checked only against those that this server has just heard from. One that is awaited was there first. So is one
 * that was overtaken at a new member of a cluster:
 *   member    reads the roster, which lists mount A but not its volume
 *   mount B   joins there, with nobody to differ from
 *   mount A   learns of the member, and introduces itself
 * But both may be awaited, so coming first never displaces a live holder of locks. */
static void keep_one_numbering(struct authority *authority, struct peer *peer)
{
	if (agrees_with_another(authority, peer))
		return;
	bool was_listed_first = false; /* the hash keeps the order in which this server learnt of them */
	for (struct peer *other = authority->peers; other && !peer->ended; other = other->hh.next) {
		was_listed_first |= other == peer;
		if (other == peer || !peer_is_of_volume(other, peer->volume))
			continue;
		bool was_overtaken = authority->shared && was_listed_first && !peer_is_silent(authority, peer);
		bool came_first = peer->awaited || was_overtaken;
		bool other_holds_locks = other->party.span_count > 0;
		bool stays = peer_is_silent(authority, other) || (came_first && !other_holds_locks);
		peer_revoke(authority, stays ? other : peer,
			    "it sees other inode numbers than another host of its volume");
		/* What it last saw may be out of date, and the other host will try again. */
		if (!stays)
			roll_call_ask(authority, other, ++authority->roll_calls);
	}
}

void admission_introduce(struct authority *authority, struct peer *peer, const struct introduction *introduction)
{
	if (!peer->host && introduction->host)
		peer->host = strdup(introduction->host);
	if (!peer->mountpoint && introduction->mountpoint)
		peer->mountpoint = strdup(introduction->mountpoint);
	if (!peer->release && introduction->release)
		peer->release = strdup(introduction->release);
	if (!peer->volume && introduction->volume) {
		peer->volume = strdup(introduction->volume);
		peer->marker_inode = introduction->marker_inode;
		peer->marker_seen = introduction->marker_seen;
		peer->party.kernel = introduction->kernel;
		keep_one_numbering(authority, peer);
	}
}

static bool differs(const struct authority *authority, const struct peer *other,
		    const struct introduction *introduction)
{
	return other->marker_inode != introduction->marker_inode && peer_is_of_volume(other, introduction->volume) &&
	       !peer_is_silent(authority, other);
}

static bool shares_number(const struct peer *other, const struct introduction *introduction)
{
	return other->marker_inode == introduction->marker_inode && peer_is_of_volume(other, introduction->volume);
}

static const char *host_of(const struct peer *peer)
{
	return peer->host ? peer->host : "another host";
}

/* A mount that cannot be asked names the number that it saw when it mounted, which is all that any join is judged by.
 */
static bool sees_marker_as(const struct peer *peer, uint64_t inode)
{
	if (!(peer->features & FEATURE_MARKERS))
		return peer->marker_inode == inode;
	return peer->marker.state == MARKER_IS_PRESENT && peer->marker.inode == inode;
}

/* A marker that was put back or rewritten has a new inode number. The live mounts must go on naming the old one:
 *   mount A   sees the new number, and would name it
 *   latchd    restarts, as any release
 *   mount B   is an older one, names the old number, and one of the two is revoked
 * So it is the newcomer that takes their number, once one of them sees the marker just as it does. */
bool admission_defers(struct authority *authority, const struct request *request, struct reply *ret_reply)
{
	const struct peer *known = peer_find(authority, request->session);
	bool can_take_number =
		request->features & authority->features & FEATURE_MARKERS && request->introduction.marker_seen;
	if (!can_take_number || (known && (known->volume || known->ended)))
		return false;
	for (const struct peer *other = authority->peers; other; other = other->hh.next)
		if (shares_number(other, &request->introduction))
			return false;
	uint64_t number = 0;
	const struct peer *awaited = NULL;
	for (struct peer *other = authority->peers; other; other = other->hh.next) {
		if (!other->marker_inode || !differs(authority, other, &request->introduction))
			continue;
		if (!number)
			number = roll_call_number(authority, request);
		if (roll_call_ask(authority, other, number)) {
			awaited = other;
		} else if (sees_marker_as(other, request->introduction.marker_seen)) {
			*ret_reply = (struct reply){
				.status = STATUS_RETRY,
				.reason = "the volume's marker has been rewritten",
				.numbering = other->marker_inode,
			};
			return true;
		}
	}
	if (!awaited)
		return false;
	(void)snprintf(authority->reason, sizeof authority->reason,
		       "the volume's marker has another inode number on %.64s, which has yet to look at it again",
		       host_of(awaited));
	*ret_reply = (struct reply){ .status = STATUS_RETRY, .reason = authority->reason, .roll_call = number };
	return true;
}

/* Older mounts show only the first 255 bytes of it. */
static const char *explain_difference(struct authority *authority, const struct peer *other, uint64_t marker_seen)
{
	const char *host = host_of(other);
	bool has_looked = marker_seen && other->features & FEATURE_MARKERS;
	if (has_looked && other->marker.state == MARKER_IS_PRESENT)
		(void)snprintf(authority->reason, sizeof authority->reason,
			       "this is a copy of the volume that %.64s has mounted, or this host sees other inode "
			       "numbers; give a copy its own id with `latchctl init --copy`, or else mount the backing "
			       "as that host does, or make a new volume with keys=path",
			       host);
	else
		(void)snprintf(authority->reason, sizeof authority->reason,
			       "%.64s has this volume with other inode numbers; if this is a copy, run `latchctl init "
			       "--copy` on it; if the marker was rewritten, %s; or else mount the backing as that host "
			       "does",
			       host, marker_seen ? "remount there" : "upgrade latchfs here");
	return authority->reason;
}

static const char *reason_to_refuse(struct authority *authority, const struct introduction *introduction)
{
	size_t live = 0;
	const struct peer *differing = NULL;
	bool agrees = false;
	for (const struct peer *other = authority->peers; other; other = other->hh.next) {
		live += !other->ended;
		bool tells_more = !differing || other->marker.state == MARKER_IS_PRESENT;
		if (tells_more && differs(authority, other, introduction))
			differing = other;
		agrees |= shares_number(other, introduction);
	}
	if (differing && !agrees)
		return explain_difference(authority, differing, introduction->marker_seen);
	return live < LIMIT_SESSIONS ? NULL : "the server has reached its limit of sessions";
}

bool admission_allows(struct authority *authority, const struct introduction *introduction, struct reply *ret_refusal)
{
	const char *reason = reason_to_refuse(authority, introduction);
	if (!reason)
		return true;
	*ret_refusal = (struct reply){ .status = STATUS_REFUSED, .reason = reason };
	authority->counters.refusals++;
	authority_notify(authority, AUTHORITY_REFUSED, NULL, reason);
	return false;
}

void admission_refuse_foreign(struct authority *authority, const struct request *request, struct reply *ret_refusal)
{
	*ret_refusal = (struct reply){ .status = STATUS_REFUSED, .reason = "this is another lock service" };
	authority->counters.refusals++;
	authority->counters.foreign_requests++;
	if (authority->now < authority->next_foreign_notice_ms)
		return;
	authority->next_foreign_notice_ms = authority->now + FOREIGN_NOTICE_INTERVAL_MS;
	char text[LIMIT_REASON_BYTES];
	(void)snprintf(text, sizeof text,
		       "it belongs to lock service %016" PRIx64 ", and this is service %016" PRIx64
		       "; if this server's state was lost, restart it with an empty state directory and "
		       "--adopt %016" PRIx64,
		       request->service, authority->service, request->service);
	authority_notify(authority, AUTHORITY_REFUSED, NULL, text);
}
