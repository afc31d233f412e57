/* Each volume's log of change notices, and what a grant must say of it. */
#include "server/authority/internal.h"

#include <errno.h>
#include <stdlib.h>

/* Nothing is known of what was released at other owners, or here before its last session was forgotten. */
static struct volume_state *volume_state_new(struct authority *authority, const char *volume)
{
	size_t length = strlen(volume);
	struct volume_state *state = calloc(1, sizeof *state + length + 1);
	if (!state)
		return NULL;
	memcpy(state->id, volume, length + 1);
	HASH_ADD_KEYPTR(hh, authority->volumes, state->id, length, state);
	if (!HASH_ADDED(state)) {
		free(state);
		return NULL;
	}
	change_log_init(&state->log, authority->server, authority->last_change_position);
	change_log_add_everything(&state->log);
	return state;
}

/* A session that has yet to introduce itself may be of the volume too. */
static void note_company(struct authority *authority, struct peer *peer)
{
	for (struct peer *other = authority->peers; other; other = other->hh.next) {
		if (other == peer || other->closed)
			continue;
		if (other->volume_state == peer->volume_state)
			other->has_had_company = true;
		if (other->volume_state == peer->volume_state || !other->volume_state)
			peer->has_had_company = true;
	}
}

int changes_join(struct authority *authority, struct peer *peer, const char *volume)
{
	if (peer->volume_state || !volume)
		return 0;
	struct volume_state *state;
	HASH_FIND_STR(authority->volumes, volume, state);
	if (!state)
		state = volume_state_new(authority, volume);
	if (!state)
		return -ENOMEM;
	state->peer_count++;
	peer->volume_state = state;
	note_company(authority, peer);
	return 0;
}

void changes_leave(struct authority *authority, struct peer *peer)
{
	struct volume_state *state = peer->volume_state;
	peer->volume_state = NULL;
	if (!state || --state->peer_count > 0)
		return;
	if (authority->last_change_position < state->log.position)
		authority->last_change_position = state->log.position;
	change_log_clear(&state->log);
	HASH_DEL(authority->volumes, state);
	free(state);
}

void changes_assume_everything(struct authority *authority, const struct peer *peer)
{
	if (peer && peer->volume_state) {
		change_log_add_everything(&peer->volume_state->log);
		return;
	}
	for (struct volume_state *state = authority->volumes; state; state = state->hh.next)
		change_log_add_everything(&state->log);
}

static bool takes_part(const struct peer *peer)
{
	return peer->volume_state && peer->features & FEATURE_CHANGES;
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
	struct volume_state *state = peer->volume_state;
	bool is_new = change_log_add(&state->log, &op->change, op->key, &peer->changes_told, authority->now);
	if (is_new && change_is_urgent(op->change.kind))
		state->urgent_through = state->log.position;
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
	return change_log_read(&peer->volume_state->log, &peer->changes_told, authority->now, send_change, &telling);
}

int changes_greet(struct authority *authority, struct peer *peer)
{
	return peer->changes_told ? 0 : tell(authority, peer);
}

int changes_precede_grant(struct authority *authority, struct peer *peer, const struct key *key, bool *ret_stale)
{
	bool another_may_have_used_it = key->fresh_for != peer->party.id;
	/* A mount caches each spelling of a file apart, so there it may have been its own company. */
	bool is_alone = takes_part(peer) && !peer->has_had_company && !key->spellings;
	*ret_stale = another_may_have_used_it && !is_alone;
	return another_may_have_used_it ? tell(authority, peer) : 0;
}

/* Only a parked request shows that the mount is there to read them. */
void changes_tell_urgent(struct authority *authority, struct peer *peer)
{
	if (!takes_part(peer) || !peer->parked || peer->ended ||
	    peer->changes_told >= peer->volume_state->urgent_through)
		return;
	if (authority->now >= peer->next_urgent_ms && tell(authority, peer) == 0)
		peer->next_urgent_ms = authority->now + URGENT_CHANGES_MS;
}
