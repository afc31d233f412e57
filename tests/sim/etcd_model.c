#include "tests/sim/etcd_model.h"

#include "core/timing.h"
#include "tests/sim/world.h"

#include <errno.h>
#include <inttypes.h>

static const struct etcd_version empty;

static struct etcd {
	const struct etcd_version *version;
	int64_t revision;
	size_t sign_count;
	struct sign {
		uint64_t server;
		int64_t expires;
	} signs[MODEL_SIGNS];
} etcd;

void etcd_model_reset(void)
{
	etcd.version = &empty;
	etcd.revision = 1;
	etcd.sign_count = 0;
}

const struct etcd_version *etcd_model_version(void)
{
	return etcd.version;
}

static const struct bucket *copy_bucket(const struct bucket *bucket)
{
	static const struct bucket unused;
	if (!bucket->count && !bucket->removals)
		return &unused;
	struct bucket *copy = world_copy(bucket, sizeof *bucket);
	copy->entries = world_copy(bucket->entries, bucket->count * sizeof *bucket->entries);
	return copy;
}

static const struct etcd_version *copy_writes(const struct cluster_records *writes)
{
	struct etcd_version *copy = world_allocate(sizeof *copy);
	copy->head = writes->head;
	if (writes->has_map)
		copy->map = world_copy(&writes->map, offsetof(struct cluster_map, members) +
							     writes->map.count * sizeof writes->map.members[0]);
	for (unsigned i = 0; i < BUCKET_COUNT; i++)
		if (writes->has_buckets & BUCKET_BIT(i))
			copy->buckets[i] = copy_bucket(&writes->buckets[i]);
	return copy;
}

struct etcd_call etcd_model_call(const struct cluster_transaction *transaction, int64_t ttl)
{
	return (struct etcd_call){
		.server = transaction->server,
		.ttl = ttl,
		.since = transaction->since,
		.expected = transaction->expected,
		.announce = transaction->announce,
		.writes = transaction->writes.head.generation ? copy_writes(&transaction->writes) : NULL,
	};
}

static struct sign *sign_of(uint64_t server)
{
	for (size_t i = 0; i < etcd.sign_count; i++)
		if (etcd.signs[i].server == server)
			return &etcd.signs[i];
	return NULL;
}

static void expire_signs(void)
{
	for (size_t i = etcd.sign_count; i-- > 0;)
		if (etcd.signs[i].expires <= world.now)
			etcd.signs[i] = etcd.signs[--etcd.sign_count];
}

static void trace_map(const struct cluster_map *map)
{
	TRACE(NULL, "etcd: epoch %" PRIu64 "%s", map->epoch, map->blind ? ", blind" : "");
	for (const struct map_member *member = map->members; member < map->members + map->count; member++)
		TRACE(NULL, "etcd:   %s %" PRIx64 " owns %016" PRIx64 ", share %016" PRIx64 "%s%s%s", member->address,
		      member->server, member->owned, member->share, member->ready ? " ready" : "",
		      member->draining ? " draining" : "", member->gone ? " gone" : "");
}

static void trace_bucket(const struct bucket *bucket)
{
	for (const struct bucket_entry *entry = bucket->entries; entry != bucket->entries + bucket->count; entry++)
		TRACE(NULL, "etcd: %" PRIx64 " is %s, idle in %" PRIx64, entry->session,
		      entry->state == ROSTER_LISTED ? "listed" : "revoked", entry->idle);
}

static void apply(const struct etcd_version *writes)
{
	struct etcd_version *next = world_copy(etcd.version, sizeof *next);
	next->previous = writes->head.generation == next->head.generation ? etcd.version : NULL;
	next->head = writes->head;
	next->revision = ++etcd.revision;
	if (writes->map) {
		next->map = writes->map;
		next->map_revision = next->revision;
		trace_map(next->map);
	}
	for (unsigned i = 0; i < BUCKET_COUNT; i++) {
		if (!writes->buckets[i])
			continue;
		next->buckets[i] = writes->buckets[i];
		next->bucket_revisions[i] = next->revision;
		if (next->buckets[i]->count)
			trace_bucket(next->buckets[i]);
	}
	etcd.version = next;
}

void etcd_model_execute(struct etcd_call *call)
{
	expire_signs();
	struct sign *sign = sign_of(call->server);
	if (call->writes && head_equals(call->expected, etcd.version->head)) {
		apply(call->writes);
		CHECK(etcd.sign_count < MODEL_SIGNS, "runaway: too many incarnations");
		if (call->announce && !sign)
			sign = &etcd.signs[etcd.sign_count++];
	}
	if (sign)
		*sign = (struct sign){ call->server, world.now + call->ttl };
	uint64_t signs[MODEL_SIGNS];
	for (size_t i = 0; i < etcd.sign_count; i++)
		signs[i] = etcd.signs[i].server;
	call->version = etcd.version;
	call->sign_count = etcd.sign_count;
	call->signs = world_copy(signs, etcd.sign_count * sizeof signs[0]);
}

int etcd_model_snapshot(const struct etcd_call *call, struct cluster_snapshot *snapshot)
{
	const struct etcd_version *version = call->version;
	struct cluster_records *records = &snapshot->records;
	snapshot->revision = version->revision;
	snapshot->sign_count = call->sign_count;
	for (size_t i = 0; i < call->sign_count; i++)
		snapshot->signs[i] = call->signs[i];
	records->head = version->head;
	records->has_map = version->map_revision > call->since;
	if (records->has_map)
		map_copy(&records->map, version->map);
	for (unsigned i = 0; i < BUCKET_COUNT && version->revision > call->since; i++) {
		if (version->bucket_revisions[i] <= call->since)
			continue;
		records->has_buckets |= BUCKET_BIT(i);
		if (bucket_copy(&records->buckets[i], version->buckets[i]) < 0)
			return -ENOMEM;
	}
	return 0;
}

void etcd_model_end_lease(uint64_t server)
{
	struct sign *sign = sign_of(server);
	if (sign)
		sign->expires = world.now;
}

void etcd_model_extend_leases(int64_t duration)
{
	expire_signs();
	for (size_t i = 0; i < etcd.sign_count; i++)
		etcd.signs[i].expires += duration;
}

void etcd_model_restore(const struct etcd_version *version)
{
	etcd.version = version ?: &empty;
	if (version || chance(50))
		etcd.revision = later(etcd.version->revision, 1);
	if (!version)
		etcd.sign_count = 0;
}
