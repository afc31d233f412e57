#include "server/store/cluster/bucket.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* Where `session` is, or would go. */
static size_t place_of(const struct bucket *bucket, uint64_t session)
{
	size_t low = 0, high = bucket->count;
	while (low < high) {
		size_t middle = low + (high - low) / 2;
		if (bucket->entries[middle].session < session)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

struct bucket_entry *bucket_find(const struct bucket *bucket, uint64_t session)
{
	size_t place = place_of(bucket, session);
	return place < bucket->count && bucket->entries[place].session == session ? &bucket->entries[place] : NULL;
}

enum roster_state bucket_get(const struct bucket *bucket, uint64_t session)
{
	const struct bucket_entry *entry = bucket_find(bucket, session);
	return entry ? entry->state : ROSTER_ABSENT;
}

static int insert(struct bucket *bucket, size_t place, struct bucket_entry entry)
{
	struct bucket_entry *entries = realloc(bucket->entries, (bucket->count + 1) * sizeof entry);
	if (!entries)
		return -ENOMEM;
	memmove(entries + place + 1, entries + place, (bucket->count - place) * sizeof entry);
	entries[place] = entry;
	bucket->entries = entries;
	bucket->count++;
	return 0;
}

static void erase(struct bucket *bucket, size_t place)
{
	struct bucket_entry *entry = &bucket->entries[place];
	memmove(bucket->removed + 1, bucket->removed, sizeof bucket->removed - sizeof bucket->removed[0]);
	bucket->removed[0] = entry->session;
	bucket->removals++;
	bucket->count--;
	memmove(entry, entry + 1, (bucket->count - place) * sizeof *entry);
}

int bucket_set(struct bucket *bucket, uint64_t session, enum roster_state state)
{
	size_t place = place_of(bucket, session);
	struct bucket_entry entry = { .session = session, .state = state };
	if (!bucket_find(bucket, session))
		return state == ROSTER_ABSENT ? 0 : insert(bucket, place, entry);
	if (state == ROSTER_ABSENT)
		erase(bucket, place);
	else
		bucket->entries[place] = entry;
	return 0;
}

int bucket_copy(struct bucket *to, const struct bucket *from)
{
	struct bucket_entry *entries = NULL;
	if (from->count) {
		entries = malloc(from->count * sizeof *entries);
		if (!entries)
			return -ENOMEM;
		memcpy(entries, from->entries, from->count * sizeof *entries);
	}
	free(to->entries);
	*to = *from;
	to->entries = entries;
	return 0;
}

void bucket_clear(struct bucket *bucket)
{
	free(bucket->entries);
	*bucket = (struct bucket){ 0 };
}

bool bucket_may_have_removed(const struct bucket *before, const struct bucket *after, uint64_t session)
{
	uint64_t removals = after->removals - before->removals;
	if (removals > BUCKET_MEMORY)
		return true;
	for (uint64_t i = 0; i < removals; i++)
		if (after->removed[i] == session)
			return true;
	return false;
}
