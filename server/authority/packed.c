/* Most locked files have one lock and nobody waiting. The lock table's holding and span would double the memory of such
 * a key, so between ops its lock is kept packed, in the room of the key's empty table and queue.
 *
 * Nothing is judged in that form. A key is unpacked for each op that names it, and for a guard on a tree above it.
 */
#include "server/authority/internal.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>

/* The key's one span, if packing would lose nothing and only its name leads to the key; or NULL. */
static const struct lock_span *find_lone_span(const struct authority *authority, const struct key *key)
{
	if (key->list != KEYS_UNLISTED || key->spellings || !LIST_EMPTY(&key->reservations))
		return NULL;
	const struct lock_holding *holding = LIST_FIRST(&key->file.holdings);
	if (!holding || LIST_NEXT(holding, by_file))
		return NULL;
	if (holding->going || holding->going_parts || holding->closing_until_ms > authority->now)
		return NULL;
	const struct lock_span *span = lock_holding_first(holding);
	return lock_span_next(span) ? NULL : span;
}

static void put_packed(struct key *key, const struct packed_lock *packed)
{
	key->packed = *packed;
	key->is_packed = true;
	LIST_INSERT_HEAD(&packed->peer->packed_keys, key, packed.by_peer);
	packed->peer->party.span_count++;
}

/* Leaves the key with an empty table and queue. */
static struct packed_lock take_packed(struct key *key)
{
	assert(key->is_packed);
	LIST_REMOVE(key, packed.by_peer);
	struct packed_lock packed = key->packed;
	packed.peer->party.span_count--;
	key->is_packed = false;
	key->file = (struct lock_file){ 0 };
	key->queue = (struct lock_queue){ 0 };
	return packed;
}

void key_pack(struct authority *authority, struct key *key)
{
	assert(!key->is_packed);
	const struct lock_span *span = find_lone_span(authority, key);
	if (!span)
		return;
	struct lock_holding *holding = span->holding;
	struct lock lock = lock_of_span(span);
	struct packed_lock packed = {
		.peer = peer_of(holding->owner->party),
		.owner = lock.owner,
		.range = lock.range,
		.since_ms = holding->since_ms,
		.label = holding->label,
		.pid = holding->pid,
		.incarnation = lock.incarnation,
		.class = lock.class,
		.mode = lock.mode,
		.onehost = lock.onehost,
		.coherent = lock.coherent,
	};
	holding->label = NULL;
	lock_table_drop(&authority->table, holding);
	put_packed(key, &packed);
}

struct lock lock_of_packed(const struct packed_lock *packed)
{
	return (struct lock){
		.owner = packed->owner,
		.range = packed->range,
		.class = packed->class,
		.mode = packed->mode,
		.onehost = packed->onehost,
		.coherent = packed->coherent,
		.incarnation = packed->incarnation,
	};
}

int key_unpack(struct authority *authority, struct key *key)
{
	if (!key->is_packed)
		return 0;
	struct packed_lock packed = take_packed(key);
	struct lock lock = lock_of_packed(&packed);
	if (lock_table_set(&authority->table, &key->file, &packed.peer->party, &lock, 0, NULL) < 0) {
		put_packed(key, &packed);
		return -ENOMEM;
	}
	struct lock_holding *holding = LIST_FIRST(&key->file.holdings);
	holding->since_ms = packed.since_ms;
	holding->label = packed.label;
	holding->pid = packed.pid;
	return 0;
}

void key_drop_packed(struct key *key)
{
	free(take_packed(key).label);
}
