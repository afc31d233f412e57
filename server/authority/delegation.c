/* When a key is delegated, and when that is recalled. */
#include "server/authority/internal.h"

#include <stdlib.h>

enum { LISTING_CALM_MS = 2000 };

struct reservation *reservation_find(const struct key *key, const struct peer *peer)
{
	struct reservation *reservation;
	LIST_FOREACH(reservation, &key->reservations, by_key)
		if (reservation->peer == peer)
			break;
	return reservation;
}

struct reservation *reservation_new(struct authority *authority, struct key *key, struct peer *peer)
{
	struct reservation *reservation = malloc(sizeof *reservation);
	if (!reservation)
		return NULL;
	*reservation = (struct reservation){ .key = key, .peer = peer, .since_ms = authority->now };
	LIST_INSERT_HEAD(&key->reservations, reservation, by_key);
	LIST_INSERT_HEAD(&peer->reservations, reservation, by_peer);
	peer->reservation_count++;
	return reservation;
}

void reservation_free(struct reservation *reservation)
{
	LIST_REMOVE(reservation, by_key);
	LIST_REMOVE(reservation, by_peer);
	reservation->peer->reservation_count--;
	free(reservation);
}

static bool excludes_readers(const struct lock *lock)
{
	return lock->mode == MODE_WRITE || lock->onehost;
}

void delegation_note_use(struct authority *authority, struct key *key, const struct peer *peer, const struct lock *lock)
{
	if (key->last_user && key->last_user != peer->party.id)
		key->exclusive_after_ms = authority->now + DELEGATION_CALM_MS;
	if (excludes_readers(lock))
		key->shared_after_ms = authority->now + DELEGATION_CALM_MS;
	key->last_user = peer->party.id;
}

bool delegation_is_too_soon(const struct authority *authority, const struct key *key)
{
	return authority->now < key->exclusive_after_ms;
}

static void recall(struct authority *authority, struct reservation *reservation)
{
	if (reservation->recalled || reservation->handing_in || reservation->peer->ended)
		return;
	struct event event = { .kind = EVENT_RECALL, .key = reservation->key->name };
	reservation->recalled = event_send(authority, reservation->peer, event) == 0;
	authority->counters.recalls += reservation->recalled;
}

void delegation_recall_spellings(struct authority *authority, struct key *key)
{
	if (key->next_spelling == key)
		return;
	for (struct key *spelling = key; spelling; spelling = spelling_after(spelling, key)) {
		struct reservation *reservation;
		LIST_FOREACH(reservation, &spelling->reservations, by_key)
			recall(authority, reservation);
	}
}

bool delegation_recall_for(struct authority *authority, struct key *key, const struct peer *peer,
			   const struct lock *lock)
{
	bool any = false;
	struct reservation *reservation;
	LIST_FOREACH(reservation, &key->reservations, by_key) {
		if (reservation->peer == peer ||
		    (reservation->delegation == MODE_READ && !reservation->handing_in && !excludes_readers(lock)))
			continue;
		any = true;
		if (!peer_is_in_the_way(authority, reservation->peer) || !reservation->peer->ended)
			recall(authority, reservation);
	}
	if (any) {
		key->exclusive_after_ms = authority->now + DELEGATION_CALM_MS;
		if (excludes_readers(lock))
			key->shared_after_ms = key->exclusive_after_ms;
	}
	return any;
}

static bool is_alone(const struct key *key, const struct peer *peer)
{
	const struct lock_holding *holding;
	LIST_FOREACH(holding, &key->file.holdings, by_file)
		if (holding->owner->party != &peer->party)
			return false;
	return LIST_EMPTY(&key->reservations);
}

static bool has_only_readers(const struct lock_file *file)
{
	return !file->spans[CLASS_FCNTL][1] && !file->spans[CLASS_FLOCK][1] && !file->onehost_count;
}

/* Called just after a grant to `peer`, so no other session has an exclusive delegation. */
enum lock_mode delegation_give(struct authority *authority, struct key *key, struct peer *peer, const struct lock *lock)
{
	if (key->queue.waits || key->file.guard_count || authority->now < authority->no_delegation_before_ms ||
	    peer->reservation_count >= LIMIT_DELEGATIONS_PER_SESSION || reservation_find(key, peer))
		return MODE_NONE;
	if (key->next_spelling != key)
		return MODE_NONE;
	enum lock_mode mode = MODE_NONE;
	if (!delegation_is_too_soon(authority, key) && is_alone(key, peer))
		mode = MODE_WRITE;
	else if (authority->now >= key->shared_after_ms && has_only_readers(&key->file))
		mode = MODE_READ;
	struct reservation *reservation = mode ? reservation_new(authority, key, peer) : NULL;
	if (!reservation)
		return MODE_NONE;
	reservation->delegation = mode;
	authority->counters.delegations++;
	return mode;
}

static size_t recall_key_for_listing(struct authority *authority, struct key *key)
{
	key->exclusive_after_ms = key->shared_after_ms = key->permit_after_ms = authority->now + LISTING_CALM_MS;
	size_t count = permits_ask_back_on(authority, key);
	struct reservation *reservation;
	LIST_FOREACH(reservation, &key->reservations, by_key) {
		recall(authority, reservation);
		count++;
	}
	return count;
}

static size_t recall_all_for_listing(struct authority *authority)
{
	authority->no_delegation_before_ms = authority->no_permit_before_ms = authority->now + LISTING_CALM_MS;
	size_t count = 0;
	for (struct peer *peer = authority->peers; peer; peer = peer->hh.next) {
		struct reservation *reservation;
		LIST_FOREACH(reservation, &peer->reservations, by_peer)
			recall(authority, reservation);
		count += peer->reservation_count + permits_ask_back(authority, peer, NEVER);
	}
	return count;
}

/* Permits come back too, as a listing must not show a lock whose unlock has returned. */
size_t authority_recall(struct authority *authority, const char *name, int64_t now)
{
	authority_enter(authority, now);
	size_t count = name ? 0 : recall_all_for_listing(authority);
	struct key *first = name ? spellings_find(authority, name) : NULL;
	for (struct key *key = first; key; key = spelling_after(key, first))
		count += recall_key_for_listing(authority, key);
	authority_leave(authority);
	return count;
}
