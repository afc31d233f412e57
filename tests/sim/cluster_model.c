/* A cluster's store: the real decisions of server/store/cluster/, on a modelled etcd and a bad network to it. */
#include "core/timing.h"
#include "server/store/cluster/cluster.h"
#include "tests/sim/etcd_model.h"
#include "tests/sim/servers.h"
#include "tests/sim/verdicts.h"
#include "tests/sim/weather.h"

#include <errno.h>
#include <inttypes.h>

enum { TIMEOUT = MS(300), GOOD_DELAY = MS(2) };

static struct member_process {
	struct server *server;
	struct cluster *cluster;
	struct cluster_config config;
	struct cluster_import import;
	int64_t ttl;
	uint64_t incarnation;
	int64_t valid_until_ms;
	struct cluster_head newest; /* that it has seen */
	bool draining, stopped;
	int64_t exit_at;
	int64_t cut_until; /* from etcd alone, so that its map goes stale while mounts still reach it */
} processes[MAX_SERVERS];

static struct model {
	int64_t lease_ms;
	bool loses_history; /* adoption asks that timings stay the same, so a schedule does one or the other */
	unsigned loss_percent, late_percent;
	int64_t down_until, full_until;
	struct cluster_head restored; /* the head that a restore went back to */
} model;

struct trip {
	struct member_process *process;
	unsigned life;
	int64_t sent, sent_ms;
	struct cluster_head newest;
	bool ended;
	struct etcd_call call;
};

static bool is_stormy(void)
{
	return world.weather == WEATHER_STORM && !world.healed;
}

static uint64_t new_id(void *context)
{
	return random_bits() >> 32 | 1;
}

static void on_notice(void *context, bool warning, const char *text)
{
	TRACE(&((struct server *)context)->machine, "cluster: %s", text);
}

static struct authority *authority_of(const struct member_process *process)
{
	return process->stopped ? NULL : process->server->authority;
}

static uint64_t served_slots(const struct member_process *process)
{
	const struct server *server = process->server;
	if (!process->cluster)
		return 0;
	int64_t now = machine_clock(&server->machine);
	bool valid = now < process->valid_until_ms || authority_is_granting(server->authority, now);
	return valid ? authority_owned_slots(server->authority) : 0;
}

static void check_one_owner(const struct member_process *process)
{
	for (const struct member_process *other = processes; other < processes + server_count; other++)
		CHECK(other == process || !(served_slots(other) & served_slots(process)), "%s and %s both own a slot",
		      other->server->machine.name, process->server->machine.name);
}

static void fail_trip(void *context)
{
	struct trip *trip = context;
	if (!trip->ended)
		cluster_on_failure(trip->process->cluster, machine_clock(&trip->process->server->machine));
	trip->ended = true;
}

static void take_snapshot(struct trip *trip, struct cluster_snapshot *snapshot)
{
	struct member_process *process = trip->process;
	struct server *server = process->server;
	char error[ERROR_BYTES];
	trip->ended = true;
	if (snapshot->records.head.generation != process->newest.generation ||
	    snapshot->records.head.serial > process->newest.serial)
		process->newest = snapshot->records.head;
	int r = cluster_on_snapshot(process->cluster, authority_of(process), snapshot, machine_clock(&server->machine),
				    error);
	records_clear(&snapshot->records);
	process->valid_until_ms = trip->sent_ms + process->config.validity_ms;
	check_one_owner(process);
	if (r == 0)
		return;
	CHECK(r == -EBUSY && world.weather == WEATHER_STORM, "%s stopped: %s", server->machine.name, error);
	TRACE(&server->machine, "cluster: %s", error);
	server_crash(server, random_scale(MS(1), MS(100)));
}

static void deliver(void *context)
{
	static struct cluster_snapshot snapshot;
	struct trip *trip = context;
	if (trip->ended)
		return;
	if (etcd_model_snapshot(&trip->call, &snapshot) == 0) {
		take_snapshot(trip, &snapshot);
		return;
	}
	records_clear(&snapshot.records);
	fail_trip(trip);
}

static int64_t delay(void)
{
	return random_scale(100, is_stormy() && chance(model.late_percent) ? MS(3 * model.lease_ms) : GOOD_DELAY);
}

static bool gets_through(const struct member_process *process)
{
	return world.now >= model.down_until && world.now >= process->cut_until &&
	       !machine_is_isolated(&process->server->machine) && !(is_stormy() && chance(model.loss_percent));
}

/* Only a member that has read past a restored snapshot can tell. docs/cluster.md states this limit. */
static bool would_miss_restore(const struct trip *trip)
{
	return model.restored.generation && head_equals(model.restored, etcd_model_version()->head) &&
	       (trip->newest.generation != model.restored.generation || trip->newest.serial <= model.restored.serial);
}

static void tell_sender(struct trip *trip, int64_t after, void (*action)(void *context))
{
	struct machine *machine = &trip->process->server->machine;
	if (machine->life == trip->life)
		world_schedule(machine, after, action, trip);
}

static void arrive(void *context)
{
	struct trip *trip = context;
	bool refused = would_miss_restore(trip) || (trip->call.writes && world.now < model.full_until);
	bool executed = !refused && gets_through(trip->process);
	if (executed)
		etcd_model_execute(&trip->call);
	if (executed && gets_through(trip->process))
		tell_sender(trip, delay(), deliver);
	else
		tell_sender(trip, refused ? delay() : later(trip->sent + TIMEOUT - world.now, 0), fail_trip);
}

static void send(struct member_process *process, const struct cluster_transaction *transaction, int64_t now)
{
	struct trip trip = { .process = process,
			     .life = process->server->machine.life,
			     .sent = world.now,
			     .sent_ms = now,
			     .newest = process->newest,
			     .call = etcd_model_call(transaction, process->ttl) };
	struct trip *kept = world_copy(&trip, sizeof trip);
	int64_t outward = delay();
	process->incarnation = transaction->server;
	world_schedule(NULL, outward, arrive, kept);
	if (transaction->writes.has_map && chance(30))
		weather_provoke(NULL);
	if (outward > TIMEOUT)
		tell_sender(kept, TIMEOUT, fail_trip);
}

/* If nobody can take its slots, latchd serves on after `latchctl drain`, and gives up its place after SIGTERM. */
static bool has_exited(struct member_process *process, int64_t now)
{
	struct server *server = process->server;
	if (process->draining && !process->stopped && !cluster_drain(process->cluster)) {
		process->draining = process->server->lease_ms != model.lease_ms || chance(50);
		if (!process->draining)
			return false;
		authority_set_valid_until(server->authority, now, now);
		authority_drop_slots(server->authority, authority_owned_slots(server->authority), now);
		cluster_stop(process->cluster);
		process->stopped = true;
	}
	if (!process->draining || (!cluster_has_left(process->cluster) && world.now < process->exit_at))
		return false;
	CHECK(cluster_has_left(process->cluster) || world.weather == WEATHER_STORM, "a drain never ended");
	server_crash(server, random_scale(MS(1), MS(model.lease_ms)));
	return true;
}

static int64_t step(struct server *server, int64_t now)
{
	struct member_process *process = &processes[server->index];
	const struct cluster_transaction *transaction = cluster_next(process->cluster, authority_of(process), now);
	if (transaction)
		send(process, transaction, now);
	return has_exited(process, now) ? NEVER : cluster_due(process->cluster);
}

static void prepare(struct server *server)
{
	model.lease_ms = model.lease_ms ?: server->lease_ms;
	server->lease_ms = model.lease_ms;
}

/* Importing an empty state gives the service its id. A later start finds the directory marked, and so adopts. */
static void start(struct server *server)
{
	static struct cluster_hooks hooks[MAX_SERVERS];
	struct member_process *process = &processes[server->index];
	int64_t validity_ms = model.loses_history ? server->lease_ms / 2 : random_between(200, server->lease_ms / 2);
	hooks[server->index] = (struct cluster_hooks){ server, new_id, on_notice };
	*process = (struct member_process){ .server = server, .cut_until = process->cut_until };
	process->ttl = MS(validity_ms * 3 / 2);
	process->import.service = SERVICE_ID;
	process->import.outdated = model.loses_history && (server->machine.life || etcd_model_version()->revision);
	process->config = (struct cluster_config){ .address = server->machine.name,
						   .lease_ms = server->lease_ms,
						   .validity_ms = validity_ms,
						   .patience_ms = 2 * servers_longest_lease(),
						   .date = 1000000 + world.now / MS(1000),
						   .import = &process->import };
	while (!process->cluster)
		process->cluster = cluster_new(&process->config, &hooks[server->index]);
}

static void stop(struct server *server)
{
	cluster_free(processes[server->index].cluster);
	processes[server->index].cluster = NULL;
}

static void drain(struct member_process *process)
{
	if (!process->cluster || process->draining)
		return;
	TRACE(&process->server->machine, "is told to DRAIN");
	process->draining = true;
	process->exit_at = world.now + MS(10 * servers_longest_lease());
}

static void change_lease(void)
{
	model.lease_ms = 500 * random_between(2, 5);
	TRACE(NULL, "the LEASE CHANGES to %" PRId64 " ms", model.lease_ms);
	for (unsigned i = 0; i < server_count; i++)
		if (chance(50))
			drain(&processes[i]);
		else
			server_crash(&servers[i], random_scale(MS(1), MS(model.lease_ms)));
}

/* What an administrator does when the members stay stuck after a restore. */
static void delete_restored_keys(void *context)
{
	if (model.restored.generation && head_equals(model.restored, etcd_model_version()->head))
		etcd_model_restore(NULL);
}

static void lose_history(void)
{
	const struct etcd_version *version = etcd_model_version();
	for (unsigned i = 0; i < server_count; i++)
		if (processes[i].cluster && !processes[i].import.outdated && !processes[i].newest.generation)
			return;
	for (int64_t steps = chance(50) ? random_scale(1, 16) : NEVER; version && steps; steps--)
		version = version->previous;
	TRACE(NULL, "etcd %s", version ? "is RESTORED from a snapshot" : "LOSES every key");
	etcd_model_restore(version);
	model.restored = etcd_model_version()->head;
	world_schedule(NULL, MS(model.lease_ms), delete_restored_keys, NULL);
}

static void break_something(struct member_process *process, int64_t duration)
{
	const char *name = process->server->machine.name;
	switch (model.loses_history && chance(40) ? 2 : random_below(5)) {
	case 0:
		TRACE(NULL, "etcd has NO QUORUM until %" PRId64, (world.now + duration) / MS(1));
		model.down_until = world.now + duration;
		etcd_model_extend_leases(chance(70) ? duration : 0);
		break;
	case 1:
		TRACE(NULL, "etcd REFUSES WRITES until %" PRId64, (world.now + duration) / MS(1));
		model.full_until = world.now + duration;
		break;
	case 2:
		(model.loses_history ? lose_history : change_lease)();
		break;
	default:
		TRACE(NULL, "%s is CUT from etcd until %" PRId64, name, (world.now + duration) / MS(1));
		process->cut_until = world.now + duration;
		verdicts_note_member_cut_off();
		etcd_model_end_lease(chance(50) ? process->incarnation : 0);
	}
}

static void disturb(void)
{
	struct member_process *process = &processes[random_below(server_count)];
	if (world.weather == WEATHER_STORM && chance(60)) {
		break_something(process, random_scale(MS(50), MS(3 * model.lease_ms)));
	} else if (chance(60)) {
		drain(process);
	} else {
		TRACE(&process->server->machine, "its etcd LEASE ENDS EARLY");
		verdicts_note_member_cut_off();
		etcd_model_end_lease(process->incarnation);
	}
}

static void disturb_unless_healed(void *context)
{
	if (!world.healed)
		disturb();
}

static unsigned setup(void)
{
	bool storm = world.weather == WEATHER_STORM;
	etcd_model_reset();
	model = (struct model){ .loses_history = storm && chance(40) };
	model.loss_percent = chance(50) ? random_scale(1, 16) : 0;
	model.late_percent = chance(50) ? random_scale(1, 32) : 0;
	/* The weather alone would seldom combine the store's faults with its own. */
	for (unsigned count = storm ? random_below(3) : 0; count; count--)
		world_schedule(NULL, random_between(MS(20), MS(3000)), disturb_unless_healed, NULL);
	for (unsigned i = 0; i < MAX_SERVERS; i++) {
		processes[i].server = &servers[i];
		processes[i].cut_until = 0;
	}
	return chance(5) ? 1 : random_between(2, MAX_SERVERS);
}

static void heal(void)
{
	model.down_until = model.full_until = 0;
	for (unsigned i = 0; i < server_count; i++)
		processes[i].cut_until = 0;
}

const struct store_model cluster_model = { "cluster", setup, prepare, start, stop, step, disturb, heal, NULL };
