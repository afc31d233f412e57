/* Each volume's log of change notices, and what a grant must say of it. */
#include "server/authority/internal.h"

#include <errno.h>
#include <stdlib.h>

struct volume_changes {
	struct change_log log;
	uint64_t urgent_through; /* the position of the last notice that does not wait for a grant */
	size_t peer_count;
	UT_hash_handle hh;
	char volume[];
};

/* Nothing is known of what was released at other owners, or here before its last session was forgotten. */
static struct volume_changes *volume_changes_new(struct authority *authority, const char *volume)
{
	size_t length = strlen(volume);
	struct volume_changes *changes = calloc(1, sizeof *changes + length + 1);
	if (!changes)
		return NULL;
	memcpy(changes->volume, volume, length + 1);
	HASH_ADD_KEYPTR(hh, authority->volumes, changes->volume, length, changes);
	if (!HASH_ADDED(changes)) {
		free(changes);
		return NULL;
	}
	change_log_init(&changes->log, authority->server, authority->last_change_position);
	change_log_add_everything(&changes->log);
	return changes;
}

/* A session that has yet to introduce itself may be of the volume too. */
static void note_company(struct authority *authority, struct peer *peer)
{
	for (struct peer *other = authority->peers; other; other = other->hh.next) {
		if (other == peer || other->closed)
			continue;
		if (other->changes == peer->changes)
			other->has_had_company = true;
		if (other->changes == peer->changes || !other->changes)
			peer->has_had_company = true;
	}
}

int changes_join(struct authority *authority, struct peer *peer, const char *volume)
{
	if (peer->changes || !volume)
		return 0;
	struct volume_changes *changes;
	HASH_FIND_STR(authority->volumes, volume, changes);
	if (!changes)
		changes = volume_changes_new(authority, volume);
	if (!changes)
		return -ENOMEM;
	changes->peer_count++;
	peer->changes = changes;
	note_company(authority, peer);
	return 0;
}

void changes_leave(struct authority *authority, struct peer *peer)
{
	struct volume_changes *changes = peer->changes;
	peer->changes = NULL;
	if (!changes || --changes->peer_count > 0)
		return;
	if (authority->last_change_position < changes->log.position)
		authority->last_change_position = changes->log.position;
	change_log_clear(&changes->log);
	HASH_DEL(authority->volumes, changes);
	free(changes);
}

void changes_assume_everything(struct authority *authority, const struct peer *peer)
{
	if (peer && peer->changes) {
		change_log_add_everything(&peer->changes->log);
		return;
	}
	for (struct volume_changes *changes = authority->volumes; changes; changes = changes->hh.next)
		change_log_add_everything(&changes->log);
}

static bool takes_part(const struct peer *peer)
{
	return peer->changes && peer->features & FEATURE_CHANGES;
}

void changes_note_release(struct authority *authority, const struct peer *peer)
{
	if (!takes_part(peer))
		changes_assume_everything(authority, peer);
}

void changes_take(struct authority *authority, struct peer *peer, const struct op *op)
{
	if (!takes_part(peer))
		return;
	struct volume_changes *changes = peer->changes;
	bool is_new = change_log_add(&changes->log, &op->change, op->key, &peer->changes_told, authority->now);
	if (is_new && change_is_urgent(op->change.kind))
		changes->urgent_through = changes->log.position;
}

struct telling {
	struct authority *authority;
	struct peer *peer;
};

static int send_change(void *context, const struct change *change, const char *key)
{
	const struct telling *telling = context;
	struct event event = { .kind = EVENT_CHANGE, .key = key, .change = *change };
	return event_send(telling->authority, telling->peer, event);
}

static int tell(struct authority *authority, struct peer *peer)
{
	if (!takes_part(peer))
		return 0;
	struct telling telling = { authority, peer };
	return change_log_read(&peer->changes->log, &peer->changes_told, authority->now, send_change, &telling);
}

int changes_greet(struct authority *authority, struct peer *peer)
{
	return peer->changes_told ? 0 : tell(authority, peer);
}

int changes_precede_grant(struct authority *authority, struct peer *peer, const struct key *key, bool *ret_stale)
{
	bool another_may_have_used_it = key->fresh_for != peer->party.id;
	bool is_alone = takes_part(peer) && !peer->has_had_company;
	*ret_stale = another_may_have_used_it && !is_alone;
	return another_may_have_used_it ? tell(authority, peer) : 0;
}

/* Only a parked request shows that the mount is there to read them. */
void changes_tell_urgent(struct authority *authority, struct peer *peer)
{
	if (!takes_part(peer) || !peer->parked || peer->ended || peer->changes_told >= peer->changes->urgent_through)
		return;
	if (authority->now >= peer->next_urgent_ms && tell(authority, peer) == 0)
		peer->next_urgent_ms = authority->now + URGENT_CHANGES_MS;
}
