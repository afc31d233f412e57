#include "server/store/cluster/state.h"

#include "core/key.h"
#include "core/timing.h"

#include <stdio.h>
#include <string.h>

/* After a loss of history, epochs that this member never heard of may have been in use. */
enum { EPOCH_LEAP = 1000 };

bool proposal_is_out_of_reach(const struct cluster *cluster, const struct map_member *member)
{
	const struct cluster_config *config = cluster->config;
	return config->is_loopback && config->is_loopback(config->address) && !config->is_loopback(member->address);
}

const struct map_member *proposal_obstacle(const struct cluster *cluster, const struct cluster_map *map)
{
	for (const struct map_member *member = map->members; member < map->members + map->count; member++) {
		if (member->gone || member->server == cluster->former)
			continue;
		if (map->count == LIMIT_MEMBERS || map->lease_ms != cluster->config->lease_ms ||
		    strcmp(member->address, cluster->config->address) == 0 || proposal_is_out_of_reach(cluster, member))
			return member;
	}
	return NULL;
}

static bool join(const struct cluster *cluster, struct cluster_map *map)
{
	const struct cluster_config *config = cluster->config;
	if (map->count == LIMIT_MEMBERS || proposal_obstacle(cluster, map))
		return false;
	if (map->lease_ms != config->lease_ms) {
		/* Each member times the roster by its own lease, so two leases are never in force together. */
		if (map->count)
			return false;
		map->former_lease_ms = later(map->former_lease_ms, map->lease_ms);
		map->lease_ms = config->lease_ms;
		map->unsettled = ALL_SLOTS;
	}
	struct map_member member = { .server = cluster->server, .validity_ms = config->validity_ms };
	snprintf(member.address, sizeof member.address, "%s", config->address);
	map_add(map, &member);
	return true;
}

static bool remove_member(struct cluster_map *map, uint64_t server)
{
	struct map_member *member = map_find(map, server);
	if (member)
		map_remove(map, member);
	return member != NULL;
}

static bool judge_peers(const struct cluster *cluster, struct cluster_map *map, int64_t now)
{
	bool changed = false;
	for (const struct peer *peer = cluster->peers; peer < cluster->peers + cluster->map.count; peer++) {
		struct map_member *member = map_find(map, peer->server);
		if (peer->server == cluster->server)
			continue;
		if (peer->server == cluster->former || now >= peer->stopped_at) {
			changed |= remove_member(map, peer->server);
		} else if (peer->silent && !member->gone && now >= cluster->lenient_until) {
			member->gone = changed = true;
			map_rebalance(map);
		}
	}
	return changed;
}

static bool report_progress(const struct cluster *cluster, struct cluster_map *map, struct map_member *self)
{
	bool changed = cluster->released || (map->unsettled & cluster->recovered);
	map_hand_over(map, self, cluster->released);
	for (size_t i = 0; i < cluster->absentees.count; i++) {
		const struct absentee *absentee = &cluster->absentees.entries[i];
		absentees_add(&map->absentees, absentee->session, absentee->slots & cluster->released);
	}
	map->unsettled &= ~cluster->recovered;
	if (!map->unsettled) {
		map->former_lease_ms = 0;
		map->blind = false;
	}
	return changed;
}

static bool state_intent(const struct cluster *cluster, struct cluster_map *map, struct map_member *self)
{
	bool changed = false;
	if (self->draining != cluster->leaving) {
		self->draining = cluster->leaving;
		changed = true;
		map_rebalance(map);
	}
	if (!self->ready && map_incoming(map, self))
		self->ready = changed = true;
	return changed;
}

static bool edit_map(const struct cluster *cluster, struct cluster_map *map, int64_t now)
{
	bool changed = false;
	map_copy(map, &cluster->map);
	if (cluster->serving)
		changed |= report_progress(cluster, map, map_find(map, cluster->server));
	changed |= judge_peers(cluster, map, now);
	if (!cluster->serving && !cluster->leaving)
		changed |= join(cluster, map);
	struct map_member *self = map_find(map, cluster->server);
	if (self)
		changed |= state_intent(cluster, map, self);
	map->epoch++;
	return changed;
}

/* Owners from the lost history may still be serving. A member that is gone from the start stands in for them. */
static void found_blind(const struct cluster *cluster, struct cluster_map *map)
{
	map->epoch = later(map->epoch + EPOCH_LEAP, cluster->config->date);
	map->unsettled = ALL_SLOTS;
	map->former_lease_ms = cluster->longest_lease_ms;
	map->blind = true;
	map_add(map, &(struct map_member){ .server = cluster->hooks->new_id(cluster->hooks->context),
					   .validity_ms = cluster->longest_validity_ms,
					   .owned = ALL_SLOTS,
					   .gone = true });
}

static bool found_from_import(const struct cluster_import *import, struct cluster_records *writes)
{
	writes->map.unsettled = ALL_SLOTS;
	writes->map.former_lease_ms = import->lease_ms;
	writes->map.blind = import->blind;
	for (unsigned i = 0; i < BUCKET_COUNT; i++)
		if (bucket_copy(&writes->buckets[i], &import->buckets[i]) < 0)
			return false;
	return true;
}

static void found(struct cluster *cluster, struct cluster_records *writes)
{
	const struct cluster_hooks *hooks = cluster->hooks;
	struct cluster_map *map = &writes->map;
	const struct cluster_import *import = cluster->config->import;
	*map = (struct cluster_map){ .service = cluster_wanted_service(cluster),
				     .epoch = cluster->least_epoch + 1,
				     .lease_ms = cluster->config->lease_ms };
	writes->has_map = true;
	writes->has_buckets = ALL_BUCKETS;
	if (import && !import->outdated && !cluster->service) {
		if (!found_from_import(import, writes)) {
			records_clear(writes);
			return;
		}
	} else if (map->service) {
		found_blind(cluster, map);
	} else {
		map->service = hooks->new_id(hooks->context);
	}
	join(cluster, map);
	writes->head = (struct cluster_head){ hooks->new_id(hooks->context), 1, hooks->new_id(hooks->context) };
	cluster->transaction.announce = true;
}

void proposal_make(struct cluster *cluster, const struct authority *authority, int64_t now)
{
	struct cluster_transaction *transaction = &cluster->transaction;
	struct cluster_records *writes = &transaction->writes;
	if (!cluster->trusted) {
		if (!cluster->leaving)
			found(cluster, writes);
		return;
	}
	writes->has_map = edit_map(cluster, &writes->map, now);
	transaction->announce = !cluster->announced && map_find(&writes->map, cluster->server);
	roster_propose(&cluster->roster, writes);
	census_propose(cluster, authority, now);
	if (writes->has_map || writes->has_buckets || transaction->announce)
		writes->head = (struct cluster_head){ cluster->head.generation, cluster->head.serial + 1,
						      cluster->hooks->new_id(cluster->hooks->context) };
}

bool proposal_is_pending(struct cluster *cluster, int64_t now)
{
	if (!cluster->trusted)
		return !cluster->leaving;
	return (cluster->serving && !cluster->announced) || edit_map(cluster, &cluster->transaction.writes.map, now);
}
