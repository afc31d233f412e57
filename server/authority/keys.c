/* The record of each key. It outlives its locks for a moment, to remember who used it last. */
#include "core/text.h"
#include "server/authority/internal.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

struct key *key_find(const struct authority *authority, const char *name)
{
	struct key *key;
	HASH_FIND(hh, authority->keys, name, strlen(name), key);
	return key;
}

struct key *key_get(struct authority *authority, const struct peer *peer, const char *name)
{
	struct key *key = key_find(authority, name);
	if (key)
		return key;
	size_t length = strlen(name);
	key = calloc(1, sizeof *key + length + 1);
	if (!key)
		return NULL;
	memcpy(key->name, name, length + 1);
	HASH_ADD_KEYPTR(hh, authority->keys, key->name, length, key);
	if (!HASH_ADDED(key)) {
		free(key);
		return NULL;
	}
	key->serial = ++authority->key_serial;
	key->slot = key_slot(name);
	key->list = KEYS_UNLISTED;
	key->next_spelling = key;
	key_relist(authority, key);
	if (peer->volume_state && peer->volume_state->ignores_case && spellings_link(authority, key) < 0) {
		key_free(authority, key);
		return NULL;
	}
	return key;
}

static void move_to_list(struct authority *authority, struct key *key, enum key_list list)
{
	if (key->list == list)
		return;
	if (key->list != KEYS_UNLISTED)
		TAILQ_REMOVE(&authority->key_lists[key->list], key, entry);
	if (list != KEYS_UNLISTED)
		TAILQ_INSERT_TAIL(&authority->key_lists[list], key, entry);
	key->list = list;
	key->idle_since_ms = authority->now;
}

void key_relist(struct authority *authority, struct key *key)
{
	assert(!key->is_packed);
	if (key->file.guard_count)
		move_to_list(authority, key, KEYS_GUARDED);
	else if (key->queue.waits)
		move_to_list(authority, key, KEYS_CONTENDED);
	else if (LIST_EMPTY(&key->file.holdings) && LIST_EMPTY(&key->reservations))
		move_to_list(authority, key, KEYS_IDLE);
	else
		move_to_list(authority, key, KEYS_UNLISTED);
}

void key_released(struct authority *authority, struct key *key, const struct peer *peer)
{
	for (struct key *spelling = key; spelling; spelling = spelling_after(spelling, key))
		if (spelling != key || spelling->fresh_for != peer->party.id)
			spelling->fresh_for = 0;
	changes_note_release(authority, peer);
	key_relist(authority, key);
	waiters_serve(authority, key);
}

void key_free(struct authority *authority, struct key *key)
{
	if (key->is_packed)
		key_drop_packed(key);
	while (key->queue.waits)
		waiter_free(authority, waiter_of(key->queue.waits));
	while (!LIST_EMPTY(&key->file.holdings))
		lock_table_drop(&authority->table, LIST_FIRST(&key->file.holdings));
	while (!LIST_EMPTY(&key->reservations))
		reservation_free(LIST_FIRST(&key->reservations));
	questions_forget_key(key);
	spellings_unlink(authority, key);
	move_to_list(authority, key, KEYS_UNLISTED);
	if (authority->listed_last == key)
		authority->listed_last = key->hh.prev;
	HASH_DEL(authority->keys, key);
	free(key);
}

void keys_forget_idle(struct authority *authority)
{
	struct key *key;
	while ((key = TAILQ_FIRST(&authority->key_lists[KEYS_IDLE])) &&
	       authority->now - key->idle_since_ms >= KEY_MEMORY_MS)
		key_free(authority, key);
}

/* The session has no waiters, so each of its owners has a holding. */
void keys_drop_peer(struct authority *authority, struct peer *peer)
{
	if (!peer->closed)
		authority->counters.lost_locks += peer->party.span_count;
	if (peer->party.span_count || peer->reservation_count)
		changes_assume_everything(authority, peer);
	/* These come first, as a guard that a release lets through may unpack some of them. */
	for (struct key *key; (key = LIST_FIRST(&peer->packed_keys));) {
		key_drop_packed(key);
		key_released(authority, key, peer);
	}
	while (peer->party.owners) {
		struct lock_holding *holding = LIST_FIRST(&peer->party.owners->holdings);
		struct key *key = key_of(holding->file);
		lock_table_drop(&authority->table, holding);
		key_released(authority, key, peer);
	}
	for (struct reservation *reservation; (reservation = LIST_FIRST(&peer->reservations));) {
		struct key *key = reservation->key;
		reservation_free(reservation);
		key_released(authority, key, peer);
	}
}

/* Its four strings in one allocation. A label is only for people, so NULL will do when memory is short. */
char *label_pack(const struct lock_label *label)
{
	if (!label->command && !label->path)
		return NULL;
	const char *texts[] = { label->command, label->path, label->user, label->command_line };
	size_t size = 0;
	for (size_t i = 0; i < sizeof texts / sizeof *texts; i++)
		size += texts[i] ? size_of_text(texts[i]) : 1;
	char *packed = malloc(size), *end = packed;
	for (size_t i = 0; packed && i < sizeof texts / sizeof *texts; i++)
		copy_text(&end, texts[i] ? texts[i] : "");
	return packed;
}

struct lock_label label_unpack(int32_t pid, const char *packed)
{
	static const char empty[4];
	struct lock_label label = { .pid = pid, .command = packed ? packed : empty };
	label.path = label.command + size_of_text(label.command);
	label.user = label.path + size_of_text(label.path);
	label.command_line = label.user + size_of_text(label.user);
	return label;
}
