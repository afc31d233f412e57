/* An etcd that applies a member's transactions atomically, and keeps leases as badly as a real one may. */
#pragma once

#include "server/store/cluster/records.h"

/* One revision of the records. It never changes, and lasts until the schedule ends. */
struct etcd_version {
	const struct etcd_version *previous; /* in this generation */
	struct cluster_head head;
	int64_t revision, map_revision, bucket_revisions[BUCKET_COUNT];
	const struct cluster_map *map; /* only the members in use */
	const struct bucket *buckets[BUCKET_COUNT];
};

enum { MODEL_SIGNS = 64 };

/* A transaction on its way to etcd, which may outlive its sender, and then the answer on its way back. */
struct etcd_call {
	uint64_t server;
	int64_t ttl, since;
	struct cluster_head expected;
	bool announce;
	const struct etcd_version *writes; /* with NULL for each record that stays; or NULL */

	const struct etcd_version *version;
	size_t sign_count;
	const uint64_t *signs;
};

void etcd_model_reset(void);
const struct etcd_version *etcd_model_version(void);

/* `ttl` is that of the sender's lease, in true time. */
struct etcd_call etcd_model_call(const struct cluster_transaction *transaction, int64_t ttl);
void etcd_model_execute(struct etcd_call *call);
/* Returns 0, or -ENOMEM. The caller clears the snapshot's records in either case. */
int etcd_model_snapshot(const struct etcd_call *call, struct cluster_snapshot *snapshot);

void etcd_model_end_lease(uint64_t server);
/* As an election does. */
void etcd_model_extend_leases(int64_t duration);
/* Goes back to an earlier version or, with NULL, deletes every key. */
void etcd_model_restore(const struct etcd_version *version);
