/* A permit lets a mount return from an unlock before this server has it. That saves a round trip, but:
 *
 *   holder  unlocks, and returns. Its link has just gone silent
 *   other   tries the lock, and must not be refused
 *   server  asks the holder, and cannot tell whether the lock stands
 *
 * So under a permit silence proves nothing, and the try waits, as it does for a delegation. To keep that rare, only a
 * key that is changing hands gets one, and the server soon ends it. Any question does that: the mount gives the permit
 * up when it reads one, and its answer follows every unlock that has returned.
 */
#include "server/authority/internal.h"

#include <stdlib.h>

enum { MOST_PERMITS = 1024 }; /* of one session; each tick looks at them all */

struct permit {
	uint64_t event;	   /* the number of the last grant that carried it */
	uint64_t arrivals; /* the authority's count then; a question with a higher number came after that grant */
	int64_t due_ms;	   /* when to ask for it back */
	UT_hash_handle hh;
	char key[];
};

static struct permit *permit_find(const struct peer *peer, const struct key *key)
{
	struct permit *permit;
	HASH_FIND_STR(peer->permits, key->name, permit);
	return permit;
}

static struct permit *permit_new(struct peer *peer, const struct key *key)
{
	size_t length = strlen(key->name);
	struct permit *permit = HASH_COUNT(peer->permits) < MOST_PERMITS ? malloc(sizeof *permit + length + 1) : NULL;
	if (!permit)
		return NULL;
	memcpy(permit->key, key->name, length + 1);
	HASH_ADD_KEYPTR(hh, peer->permits, permit->key, length, permit);
	if (HASH_ADDED(permit))
		return permit;
	free(permit);
	return NULL;
}

static void permit_free(struct peer *peer, struct permit *permit)
{
	HASH_DEL(peer->permits, permit);
	free(permit);
}

bool permit_give(struct authority *authority, const struct key *key, struct peer *peer)
{
	bool can_take_part = peer->features & FEATURE_PERMITS && peer->features & FEATURE_QUESTIONS;
	if (!can_take_part || !delegation_is_too_soon(authority, key) ||
	    authority->now < later(authority->no_permit_before_ms, key->permit_after_ms))
		return false;
	struct permit *permit = permit_find(peer, key);
	if (!permit)
		permit = permit_new(peer, key);
	if (!permit)
		return false;
	permit->event = peer->events_made + 1;
	permit->arrivals = authority->arrivals;
	permit->due_ms = authority->now + PERMIT_MS;
	return true;
}

uint64_t permit_event(const struct key *key, const struct peer *peer)
{
	const struct permit *permit = permit_find(peer, key);
	return permit ? permit->event : 0;
}

void permit_note_answer(const struct key *key, struct peer *peer, uint64_t question)
{
	struct permit *permit = permit_find(peer, key);
	if (permit && question > permit->arrivals)
		permit_free(peer, permit);
}

static bool holds_anything(const struct key *key, const struct peer *peer)
{
	if (key->is_packed)
		return key->packed.peer == peer;
	const struct lock_holding *holding;
	LIST_FOREACH(holding, &key->file.holdings, by_file)
		if (holding->owner->party == &peer->party)
			return true;
	return false;
}

/* Returns whether an answer is to come. With no lock there is no need to ask: a mount gets its next one there by a
 * grant or an assert, and either replaces its permit. */
static bool ask_back(struct authority *authority, struct peer *peer, struct permit *permit)
{
	struct key *key = key_find(authority, permit->key);
	if (!key || !holds_anything(key, peer)) {
		permit_free(peer, permit);
		return false;
	}
	permit->due_ms = authority->now + PERMIT_MS;
	return question_ask_unprompted(authority, key, peer);
}

size_t permits_ask_back(struct authority *authority, struct peer *peer, int64_t due_by_ms)
{
	size_t asked = 0;
	struct permit *permit, *next;
	HASH_ITER(hh, peer->permits, permit, next) {
		if (permit->due_ms <= due_by_ms)
			asked += ask_back(authority, peer, permit);
	}
	return asked;
}

size_t permits_ask_back_on(struct authority *authority, struct key *key)
{
	size_t asked = 0;
	for (struct peer *peer = authority->peers; peer; peer = peer->hh.next) {
		struct permit *permit = permit_find(peer, key);
		if (permit)
			asked += ask_back(authority, peer, permit);
	}
	return asked;
}

void permits_forget_peer(struct peer *peer)
{
	struct permit *permit, *next;
	HASH_ITER(hh, peer->permits, permit, next) {
		permit_free(peer, permit);
	}
}
