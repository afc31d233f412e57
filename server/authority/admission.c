/* Who may join: the limit of sessions, and one inode numbering for each volume. */
#include "server/authority/internal.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum { FOREIGN_NOTICE_INTERVAL_MS = 60 * 1000 };

static bool shares_volume(const struct peer *peer, const char *volume)
{
	return !peer->ended && peer->volume && volume && strcmp(peer->volume, volume) == 0;
}

static bool is_silent(const struct authority *authority, const struct peer *peer)
{
	return authority->now >= later(peer->heard_ms + authority->lease_ms, authority->no_revoke_before_ms);
}

/* Hosts that number a volume's files differently would lock different keys, so all its sessions must agree. A join is
 * checked only against those that this server has just heard from. One that is awaited was there first. */
static void keep_one_numbering(struct authority *authority, struct peer *peer)
{
	for (struct peer *other = authority->peers; other && !peer->ended; other = other->hh.next) {
		if (other == peer || !shares_volume(other, peer->volume))
			continue;
		if (other->marker_inode == peer->marker_inode)
			return;
		peer_revoke(authority, peer->awaited || is_silent(authority, other) ? other : peer,
			    "it sees other inode numbers than another host of its volume");
	}
}

void admission_introduce(struct authority *authority, struct peer *peer, const struct introduction *introduction)
{
	if (!peer->host && introduction->host)
		peer->host = strdup(introduction->host);
	if (!peer->mountpoint && introduction->mountpoint)
		peer->mountpoint = strdup(introduction->mountpoint);
	if (!peer->volume && introduction->volume) {
		peer->volume = strdup(introduction->volume);
		peer->marker_inode = introduction->marker_inode;
		keep_one_numbering(authority, peer);
	}
}

static const char *reason_to_refuse(const struct authority *authority, const struct introduction *introduction)
{
	size_t live = 0;
	for (const struct peer *other = authority->peers; other; other = other->hh.next) {
		live += !other->ended;
		if (other->marker_inode != introduction->marker_inode && shares_volume(other, introduction->volume) &&
		    !is_silent(authority, other))
			return "this host sees other inode numbers than the volume's other hosts; "
			       "mount the backing as they do, or make a new volume with keys=path";
	}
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
