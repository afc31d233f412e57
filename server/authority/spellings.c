/* On a backing that ignores case, `Job.lock` and `job.lock` are one file. Mounts send their keys as spelled, since a
 * key must not change under an older mount or server. So the server keeps a record for each spelling, and links those
 * of one file, which it then judges together.
 *
 * A mount takes two spellings for two files. So its own locks, delegations and guards under another spelling are in the
 * way of its calls, as another host's would be.
 */
#include "core/fold.h"
#include "server/authority/internal.h"

#include <errno.h>
#include <stdlib.h>

struct spellings {
	struct key *any;
	size_t count;
	UT_hash_handle hh;
	char folded[];
};

const char *key_folded_name(const struct key *key)
{
	return key->spellings ? key->spellings->folded : key->name;
}

static struct spellings *spellings_get(struct authority *authority, const char *name)
{
	size_t size = strlen(name) + 1;
	struct spellings *made = calloc(1, sizeof *made + size);
	if (!made)
		return NULL;
	fold_key(memcpy(made->folded, name, size));
	struct spellings *known;
	HASH_FIND_STR(authority->spellings, made->folded, known);
	if (!known) {
		HASH_ADD_KEYPTR(hh, authority->spellings, made->folded, strlen(made->folded), made);
		if (HASH_ADDED(made))
			return made;
	}
	free(made);
	return known;
}

struct key *spellings_find(const struct authority *authority, const char *name)
{
	struct key *key = key_find(authority, name);
	char folded[LIMIT_KEY_BYTES + 1];
	size_t size = strlen(name) + 1;
	if (key || size > sizeof folded)
		return key;
	fold_key(memcpy(folded, name, size));
	struct spellings *spellings;
	HASH_FIND_STR(authority->spellings, folded, spellings);
	return spellings ? spellings->any : NULL;
}

int spellings_link(struct authority *authority, struct key *key)
{
	if (key->spellings)
		return 0;
	if (key_unpack(authority, key) < 0)
		return -ENOMEM;
	struct spellings *spellings = spellings_get(authority, key->name);
	if (!spellings)
		return -ENOMEM;
	if (!spellings->any)
		spellings->any = key;
	key->next_spelling = spellings->any->next_spelling;
	spellings->any->next_spelling = key;
	key->spellings = spellings;
	spellings->count++;
	return 0;
}

void spellings_unlink(struct authority *authority, struct key *key)
{
	struct spellings *spellings = key->spellings;
	if (!spellings)
		return;
	struct key *previous = key;
	while (previous->next_spelling != key)
		previous = previous->next_spelling;
	previous->next_spelling = key->next_spelling;
	key->next_spelling = key;
	key->spellings = NULL;
	spellings->any = previous;
	if (--spellings->count > 0)
		return;
	HASH_DEL(authority->spellings, spellings);
	free(spellings);
}

bool spellings_make_room(struct authority *authority, struct key *key)
{
	if (!key->spellings || key->list != KEYS_IDLE || key->spellings->count <= LIMIT_SPELLINGS)
		return true;
	for (struct key *other = key->next_spelling, *next; other != key; other = next) {
		next = other->next_spelling;
		if (other->list == KEYS_IDLE)
			key_free(authority, other);
	}
	return key->spellings->count <= LIMIT_SPELLINGS;
}

static bool is_of_volume(const struct key *key, const struct volume_state *volume)
{
	size_t length = strlen(volume->id);
	return strncmp(key->name, volume->id, length) == 0 && key->name[length] == ':';
}

/* Locks that older mounts have been granted under two spellings stay: neither of them did anything wrong. */
int spellings_learn(struct authority *authority, const struct peer *peer, const struct introduction *introduction)
{
	struct volume_state *volume = peer->volume_state;
	if (!introduction->ignores_case || !volume || volume->ignores_case)
		return 0;
	for (struct key *key = authority->keys; key; key = key->hh.next) {
		if (!is_of_volume(key, volume))
			continue;
		if (spellings_link(authority, key) < 0)
			return -ENOMEM;
		key->fresh_for = 0;
	}
	for (struct key *key = authority->keys; key; key = key->hh.next)
		if (key->spellings && key->spellings->any == key)
			delegation_recall_spellings(authority, key);
	volume->ignores_case = true;
	return 0;
}

struct lock lock_for_spelling(const struct waiter *waiter, const struct key *spelling)
{
	struct lock lock = waiter->wait.lock;
	if (spelling != waiter->key)
		lock.incarnation = 0;
	return lock;
}
