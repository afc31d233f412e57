/* What a member and etcd say to each other: a transaction goes out, and a snapshot comes back.
 *
 * etcd holds a head, the map and the roster's buckets. Every write replaces the head and is made only if the head is
 * still the one that its writer saw. So a late, repeated or outdated write changes nothing, and nobody needs to learn
 * a write's outcome: the next snapshot shows what is true.
 *
 * Each member also has a sign of life, a key on an etcd lease. It only says when to suspect a member. Safety never
 * rests on it.
 */
#pragma once

#include "server/store/cluster/bucket.h"
#include "server/store/cluster/map.h"

#define BUCKET_BIT(index) (UINT64_C(1) << (index))
#define ALL_BUCKETS UINT64_MAX

enum { SIGNS_MAX = 4 * LIMIT_MEMBERS };

/* All zero if etcd has none. */
struct cluster_head {
	uint64_t generation; /* random; new each time that the records are founded */
	uint64_t serial;     /* counts the writes of one generation */
	uint64_t stamp;	     /* random; tells apart two writes with one serial */
};

/* The head, and some of the other records. All zero is empty. */
struct cluster_records {
	struct cluster_head head;
	bool has_map;
	uint64_t has_buckets;
	struct bucket buckets[BUCKET_COUNT];
	struct cluster_map map;
};

/* One atomic step: if etcd's head is `expected`, put `writes`; then, in either case, take a snapshot. */
struct cluster_transaction {
	uint64_t server;
	struct cluster_head expected;
	int64_t since;		       /* the snapshot may leave out records not written after this revision */
	bool announce;		       /* with the writes, put the sign of life of `server` */
	struct cluster_records writes; /* none if the head's generation is 0 */
};

struct cluster_snapshot {
	int64_t revision; /* at which the head was written */
	size_t sign_count;
	uint64_t signs[SIGNS_MAX];
	struct cluster_records records;
};

static inline bool head_equals(struct cluster_head a, struct cluster_head b)
{
	return a.generation == b.generation && a.serial == b.serial && a.stamp == b.stamp;
}

static inline void records_clear(struct cluster_records *records)
{
	for (unsigned i = 0; i < BUCKET_COUNT; i++)
		if (records->has_buckets & BUCKET_BIT(i))
			bucket_clear(&records->buckets[i]);
	records->head = (struct cluster_head){ 0 };
	records->has_map = false;
	records->has_buckets = 0;
}
