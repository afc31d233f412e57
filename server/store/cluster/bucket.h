/* The roster is stored in buckets, so that a change is written and read without the rest. */
#pragma once

#include "server/authority/authority.h"

enum { BUCKET_COUNT = 64, BUCKET_MEMORY = 8 };

struct bucket_entry {
	uint64_t session;
	enum roster_state state;
	uint64_t idle; /* the slots whose owners find it long silent, with nothing held */
};

/* All zero is an empty bucket. */
struct bucket {
	struct bucket_entry *entries; /* sorted by session; none is ROSTER_ABSENT */
	size_t count;
	uint64_t removals;		 /* how many entries were ever removed */
	uint64_t removed[BUCKET_MEMORY]; /* the last of those, newest first */
};

static inline unsigned bucket_of(uint64_t session)
{
	return session % BUCKET_COUNT;
}

struct bucket_entry *bucket_find(const struct bucket *bucket, uint64_t session);
enum roster_state bucket_get(const struct bucket *bucket, uint64_t session);
/* These return 0, or -ENOMEM with nothing changed. */
int bucket_set(struct bucket *bucket, uint64_t session, enum roster_state state);
int bucket_copy(struct bucket *to, const struct bucket *from);
void bucket_clear(struct bucket *bucket);

/* Whether `session` may have been removed at some time between two versions of a bucket. */
bool bucket_may_have_removed(const struct bucket *before, const struct bucket *after, uint64_t session);
