#include "server/store/cluster/state.h"

#include "core/key.h"
#include "core/timing.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
	POLL_MS = 250,
	HANDOVER_POLL_MS = 20, /* slots are on their way here, and nobody serves them meanwhile */
	GAP_MS = 5,	       /* between transactions, however much there is to do */
};

__attribute__((format(printf, 3, 4))) static void notice(const struct cluster *cluster, bool warning,
							 const char *format, ...)
{
	char text[ERROR_BYTES];
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(text, sizeof text, format, arguments);
	va_end(arguments);
	cluster->hooks->notice(cluster->hooks->context, warning, text);
}

struct cluster *cluster_new(const struct cluster_config *config, const struct cluster_hooks *hooks)
{
	struct cluster *cluster = calloc(1, sizeof *cluster);
	if (!cluster)
		return NULL;
	cluster->config = config;
	cluster->hooks = hooks;
	cluster->server = hooks->new_id(hooks->context);
	cluster->barred_since = NEVER;
	cluster->least_epoch = config->import ? config->import->epoch : 0;
	cluster->longest_lease_ms = later(config->lease_ms, config->import ? config->import->lease_ms : 0);
	cluster->longest_validity_ms = config->validity_ms;
	return cluster;
}

void cluster_free(struct cluster *cluster)
{
	if (!cluster)
		return;
	records_clear(&cluster->transaction.writes);
	roster_clear(&cluster->roster);
	free(cluster);
}

/* Ends this incarnation. */
static void retire(struct cluster *cluster, struct authority *authority, int64_t now)
{
	if (cluster->serving && authority) {
		authority_drop_slots(authority, authority_owned_slots(authority), now);
		authority_set_valid_until(authority, now, now);
		/* Mounts may hear of the next incarnation first, and take an answer from this one as proof of its end.
		 */
		if (!cluster->leaving)
			authority_begin(authority, cluster->service, 0, true, now);
	}
	/* A member's last write takes its tasks along, or a mount that has just left would delay the next recovery. */
	if (!cluster->leaving)
		roster_drop_tasks(&cluster->roster);
	cluster->former = cluster->server;
	cluster->server = cluster->hooks->new_id(cluster->hooks->context);
	cluster->serving = cluster->announced = false;
	cluster->told_epoch = cluster->released = cluster->recovered = cluster->assigned = 0;
	absentees_forget(&cluster->absentees, ALL_SLOTS);
	cluster->due = cluster->valid_until = 0;
}

static void retire_for_memory(struct cluster *cluster, struct authority *authority, int64_t now)
{
	notice(cluster, true, "out of memory: giving up this member's slots, and joining again");
	retire(cluster, authority, now);
	cluster->not_before = now + POLL_MS;
}

static void raise_least_epoch(struct cluster *cluster, uint64_t epoch)
{
	if (epoch > cluster->least_epoch && epoch < EPOCH_LIMIT)
		cluster->least_epoch = epoch;
}

int64_t cluster_due(const struct cluster *cluster)
{
	if (cluster->in_flight || cluster_has_left(cluster))
		return NEVER;
	return cluster->roster.jobs ? cluster->not_before : later(cluster->due, cluster->not_before);
}

const struct cluster_transaction *cluster_next(struct cluster *cluster, struct authority *authority, int64_t now)
{
	struct cluster_transaction *transaction = &cluster->transaction;
	if (cluster->serving && roster_take_tasks(&cluster->roster, authority) < 0)
		retire_for_memory(cluster, authority, now);
	if (now < cluster_due(cluster))
		return NULL;
	/* An epoch that was shown before this read began must be in its answer. */
	if (cluster->serving)
		raise_least_epoch(cluster, authority_epoch_shown(authority));
	transaction->server = cluster->server;
	transaction->expected = cluster->head;
	transaction->since = cluster->revision;
	transaction->announce = false;
	/* An etcd that refuses writes, say for its quota, must not cost the reads that keep this member valid. */
	if (cluster->has_view && !cluster->write_failed)
		proposal_make(cluster, authority, now);
	roster_ask(&cluster->roster);
	cluster->in_flight = true;
	cluster->sent_at = now;
	return transaction;
}

static void end_transaction(struct cluster *cluster, bool failed, int64_t not_before)
{
	cluster->write_failed = failed && cluster->transaction.writes.head.generation;
	records_clear(&cluster->transaction.writes);
	cluster->in_flight = false;
	cluster->not_before = not_before;
	cluster->due = 0;
}

void cluster_on_failure(struct cluster *cluster, int64_t now)
{
	/* The slots may pass on unseen, be served there, and be back by the next snapshot. */
	absentees_forget(&cluster->absentees, ALL_SLOTS);
	end_transaction(cluster, true, later(now, cluster->sent_at + RECONNECT_MS));
	cluster->barred_since = NEVER;
}

/* Whether the snapshot descends from the last one. If not, the records that it leaves out are not the ones known. */
static bool continues_view(const struct cluster *cluster, const struct cluster_snapshot *snapshot)
{
	struct cluster_head head = snapshot->records.head;
	if (!cluster->head.generation || head_equals(head, cluster->head))
		return true;
	return head.generation == cluster->head.generation && head.serial > cluster->head.serial &&
	       snapshot->revision > cluster->revision;
}

static void discard_view(struct cluster *cluster, struct authority *authority, struct cluster_head head, int64_t now)
{
	if (cluster->trusted)
		notice(cluster, true, "etcd no longer holds what this member has read there: stopping, to join anew");
	if (head.generation == cluster->head.generation)
		cluster->broken_generation = head.generation;
	retire(cluster, authority, now);
	roster_clear(&cluster->roster);
	cluster->has_view = cluster->trusted = false;
	cluster->head = (struct cluster_head){ 0 };
	cluster->revision = 0;
	cluster->map.count = 0;
}

static int check_service(const struct cluster *cluster, uint64_t service, char error[ERROR_BYTES])
{
	const struct cluster_config *config = cluster->config;
	uint64_t wanted = cluster_wanted_service(cluster);
	if (!wanted || service == wanted)
		return 0;
	const char *role = cluster->service ? "this latchd has been serving"
			   : config->import ? "the state directory holds"
					    : "--adopt names";
	return explain(error, -EEXIST,
		       "etcd holds service %016" PRIx64 ", but %s %016" PRIx64 "; use another --etcd-prefix, "
		       "or stop that service's members, delete its keys, and start %s first",
		       service, role, wanted, cluster->service ? "a member with --adopt" : "this member");
}

static void take_map(struct cluster *cluster, const struct cluster_map *map, int64_t now)
{
	struct peer before[LIMIT_MEMBERS];
	size_t count = cluster->map.count;
	memcpy(before, cluster->peers, count * sizeof before[0]);
	for (size_t i = 0; i < map->count; i++) {
		const struct map_member *member = &map->members[i];
		struct peer *peer = &cluster->peers[i];
		*peer = (struct peer){ .server = member->server, .stopped_at = NEVER };
		for (size_t j = 0; j < count; j++)
			if (before[j].server == member->server)
				*peer = before[j];
		if (member->gone && peer->stopped_at == NEVER) {
			peer->stopped_at = now + member->validity_ms + member->validity_ms / 8 + 1;
			if (member->address[0] && member->server != cluster->server)
				notice(cluster, true, "member %s has gone silent; its slots pass on in %" PRId64 " ms",
				       member->address, peer->stopped_at - now);
		}
		cluster->longest_validity_ms = later(cluster->longest_validity_ms, member->validity_ms);
	}
	map_copy(&cluster->map, map);
	cluster->service = map->service;
	cluster->longest_lease_ms = later(cluster->longest_lease_ms, later(map->lease_ms, map->former_lease_ms));
}

/* A join may have been made and undone unseen, and others may still be counting that id's last moments. */
static void renew_unused_id(struct cluster *cluster, struct cluster_head head)
{
	if (!cluster->serving && !head_equals(head, cluster->head) && !map_find(&cluster->map, cluster->server))
		cluster->server = cluster->hooks->new_id(cluster->hooks->context);
}

static bool has_sign(const struct cluster_snapshot *snapshot, uint64_t server)
{
	for (size_t i = 0; i < snapshot->sign_count; i++)
		if (snapshot->signs[i] == server)
			return true;
	return false;
}

static void take_signs(struct cluster *cluster, const struct cluster_snapshot *snapshot, int64_t now)
{
	for (size_t i = 0; i < cluster->map.count; i++)
		cluster->peers[i].silent = !has_sign(snapshot, cluster->peers[i].server);
	cluster->announced = has_sign(snapshot, cluster->server);
	if (cluster->serving && (!cluster->announced || now >= cluster->valid_until))
		cluster->lenient_until = now + cluster->config->validity_ms;
}

static void judge_history(struct cluster *cluster)
{
	bool was_known = cluster->has_view && !cluster->trusted;
	cluster->has_view = true;
	cluster->trusted = cluster->head.generation && cluster->head.generation != cluster->broken_generation &&
			   cluster->map.epoch >= cluster->least_epoch;
	if (cluster->head.generation)
		raise_least_epoch(cluster, cluster->map.epoch);
	if (cluster->trusted || !cluster->service)
		return;
	cluster->broken_generation = cluster->head.generation;
	if (!was_known)
		notice(cluster, true,
		       "etcd has lost history (a restore, or deleted keys): starting service %016" PRIx64
		       " afresh. Nothing is granted for one lease, and mounts that are in doubt lose their locks",
		       cluster->service);
}

static int tell_members(struct cluster *cluster, struct authority *authority, int64_t now)
{
	struct member members[LIMIT_MEMBERS];
	size_t count = 0;
	if (cluster->told_epoch == cluster->map.epoch)
		return 0;
	for (size_t i = 0; i < cluster->map.count; i++)
		if (!cluster->map.members[i].gone)
			members[count++] =
				(struct member){ cluster->map.members[i].server, cluster->map.members[i].address };
	cluster->told_epoch = cluster->map.epoch;
	return authority_set_members(authority, cluster->map.epoch, members, count, now);
}

static void take_slots(const struct cluster_map *map, struct authority *authority, uint64_t slots, int64_t now)
{
	struct tenure settled = { slots & ~map->unsettled, map->epoch, map->lease_ms, false };
	struct tenure unsettled = { slots & map->unsettled, map->epoch, later(map->lease_ms, map->former_lease_ms),
				    map->blind };
	if (settled.slots)
		authority_take_slots(authority, &settled, now);
	if (unsettled.slots)
		authority_take_slots(authority, &unsettled, now);
}

static void note_absentee(void *context, uint64_t session, uint64_t slots)
{
	absentees_add(context, session, slots);
}

static void drop_slots(struct cluster *cluster, struct authority *authority, uint64_t slots, int64_t now)
{
	authority_each_absentee(authority, slots, now, note_absentee, &cluster->absentees);
	authority_drop_slots(authority, slots, now);
}

/* What the map says of a slot holds only until it is served again, so not for one that was dropped and is taken back.
 */
static void excuse_absentees(const struct cluster *cluster, struct authority *authority, uint64_t taken, int64_t now)
{
	const struct absentees *absentees = &cluster->map.absentees;
	uint64_t arrived = taken & ~cluster->assigned;
	for (size_t i = 0; arrived && i < absentees->count; i++)
		authority_excuse(authority, absentees->entries[i].session, absentees->entries[i].slots & arrived, now);
}

/* A slot that was dropped comes back only with a newer map, whose head no earlier write of this member can match. */
static void serve_slots(struct cluster *cluster, struct authority *authority, const struct map_member *self,
			int64_t now)
{
	uint64_t before = authority_owned_slots(authority);
	/* Moving a slot would start its recovery over. */
	uint64_t kept = self->draining ? 0 : authority_recovering_slots(authority);
	cluster->released = map_awaited(&cluster->map, self) & ~kept;
	uint64_t after = self->owned & ~cluster->released;
	if (before & ~after)
		drop_slots(cluster, authority, before & ~after, now);
	absentees_forget(&cluster->absentees, ~cluster->released);
	take_slots(&cluster->map, authority, after & ~before, now);
	excuse_absentees(cluster, authority, after & ~before, now);
	cluster->assigned = self->owned;
	cluster->recovered = after & ~authority_recovering_slots(authority);
	if (after != before)
		notice(cluster, false, "owning %d of %d slots at epoch %" PRIu64, __builtin_popcountll(after),
		       SLOT_COUNT, cluster->map.epoch);
}

static int serve(struct cluster *cluster, struct authority *authority, const struct map_member *self, int64_t now)
{
	if (!cluster->serving) {
		notice(cluster, false, "joined service %016" PRIx64 " as member %016" PRIx64 " at %s", cluster->service,
		       cluster->server, self->address);
		authority_begin(authority, cluster->service, cluster->server, true, now);
		cluster->serving = true;
		if (roster_report_all(&cluster->roster, authority, now) < 0)
			return -ENOMEM;
	}
	if (tell_members(cluster, authority, now) < 0)
		return -ENOMEM;
	serve_slots(cluster, authority, self, now);
	if (now >= cluster->valid_until)
		cluster->valid_since = now;
	cluster->valid_until = cluster->sent_at + cluster->config->validity_ms;
	authority_set_valid_until(authority, cluster->valid_until, now);
	return 0;
}

static void follow_map(struct cluster *cluster, struct authority *authority, int64_t now)
{
	const struct map_member *self = map_find(&cluster->map, cluster->server);
	if (self ? self->gone : cluster->serving) {
		notice(cluster, true, "the other members took this one for dead: dropping its slots");
		retire(cluster, authority, now);
	} else if (self && self->draining && !self->owned && !self->share) {
		notice(cluster, false, "every slot is handed over: leaving the cluster");
		retire(cluster, authority, now);
	} else if (self && serve(cluster, authority, self, now) < 0) {
		retire_for_memory(cluster, authority, now);
	}
}

/* The member in the way may be a dead one, such as this latchd before a restart, so it gets time to go silent. */
static int check_obstacle(struct cluster *cluster, int64_t now, char error[ERROR_BYTES])
{
	const struct cluster_map *map = &cluster->map;
	bool joining = cluster->trusted && !cluster->serving && !cluster->leaving;
	const struct map_member *member = joining ? proposal_obstacle(cluster, map) : NULL;
	cluster->barred_since = member ? earlier(cluster->barred_since, now) : NEVER;
	if (!member || now - cluster->barred_since < cluster->config->patience_ms)
		return 0;
	if (map->lease_ms != cluster->config->lease_ms)
		return explain(
			error, -EBUSY,
			"the cluster runs with --lease %g, not %g; use the same, or stop every member to change it",
			(double)map->lease_ms / 1000, (double)cluster->config->lease_ms / 1000);
	if (map->count == LIMIT_MEMBERS)
		return explain(error, -EBUSY, "the cluster is full, with %d members", LIMIT_MEMBERS);
	if (proposal_is_out_of_reach(cluster, member))
		return explain(
			error, -EBUSY,
			"--advertise %s is a loopback address, but another member is at %s; give the address that "
			"mounts reach, or --trust-advertise if all are on this host",
			cluster->config->address, member->address);
	return explain(error, -EBUSY, "a running member already advertises %s; give each its own --advertise",
		       member->address);
}

static int64_t next_poll(struct cluster *cluster, int64_t now)
{
	if (proposal_is_pending(cluster, now))
		return now;
	const struct map_member *self = cluster->serving ? map_find(&cluster->map, cluster->server) : NULL;
	int64_t interval = self && map_incoming(&cluster->map, self) ? HANDOVER_POLL_MS : POLL_MS;
	int64_t due = cluster->sent_at + earlier(interval, cluster->config->validity_ms / 4);
	for (size_t i = 0; i < cluster->map.count; i++)
		due = earlier(due, cluster->peers[i].stopped_at);
	return due;
}

int cluster_on_snapshot(struct cluster *cluster, struct authority *authority, struct cluster_snapshot *snapshot,
			int64_t now, char error[ERROR_BYTES])
{
	struct cluster_records *records = &snapshot->records;
	end_transaction(cluster, false, cluster->sent_at + GAP_MS);
	if (!continues_view(cluster, snapshot)) {
		discard_view(cluster, authority, records->head, now);
		return 0;
	}
	if (records->has_map) {
		int r = check_service(cluster, records->map.service, error);
		if (r < 0)
			return r;
		take_map(cluster, &records->map, now);
	}
	renew_unused_id(cluster, records->head);
	cluster->head = records->head;
	cluster->revision = snapshot->revision;
	take_signs(cluster, snapshot, now);
	judge_history(cluster);
	if (cluster->serving && !cluster->trusted)
		retire(cluster, authority, now);
	if (roster_update(&cluster->roster, records, cluster->serving ? authority : NULL, now) < 0)
		retire_for_memory(cluster, authority, now);
	if (cluster->trusted)
		follow_map(cluster, authority, now);
	if (!cluster->trusted || !map_find(&cluster->map, cluster->former))
		cluster->former = 0;
	cluster->due = next_poll(cluster, now);
	return check_obstacle(cluster, now, error);
}

bool cluster_drain(struct cluster *cluster)
{
	if (!cluster->serving && !cluster->leaving)
		cluster_stop(cluster);
	bool leaving = !cluster->serving || map_has_heir(&cluster->map, cluster->server);
	if (leaving != cluster->leaving)
		cluster->due = 0;
	cluster->leaving = leaving;
	return leaving;
}

void cluster_stop(struct cluster *cluster)
{
	uint64_t former = cluster->former;
	bool may_have_joined = cluster->serving || (cluster->has_view && !cluster->leaving && !former);
	cluster->leaving = true;
	retire(cluster, NULL, 0);
	if (!may_have_joined)
		cluster->former = former;
}

bool cluster_has_left(const struct cluster *cluster)
{
	return cluster->leaving && !cluster->serving && !cluster->former;
}

bool cluster_is_member(const struct cluster *cluster)
{
	return cluster->serving;
}
