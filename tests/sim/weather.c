#include "tests/sim/weather.h"

#include "core/timing.h"
#include "tests/sim/ledger.h"
#include "tests/sim/limits_override.h"
#include "tests/sim/network.h"
#include "tests/unit/allocation.h"

#include <inttypes.h>

static struct climate {
	const struct store_model *store;
	unsigned faults; /* bits: the kinds that this schedule has */
	unsigned provocations;
	unsigned memory_failures; /* per cent */
	int64_t memory_short_until, memory_failed_at, quiet_until;
} climate;

/* What matters happens when a fault lasts about as long as a lease. */
static int64_t duration(void)
{
	int64_t lease = MS(servers_longest_lease());
	return chance(60) ? random_between(lease / 2, 3 * lease / 2) : random_scale(MS(5), 4 * lease);
}

static struct server *any_server(void)
{
	return &servers[random_below(server_count)];
}

static void pause_machine(struct machine *machine)
{
	machine->paused_until = later(machine->paused_until, world.now + duration());
	TRACE(machine, "is PAUSED until %" PRId64, machine->paused_until / MS(1));
}

static void isolate_machine(struct machine *machine)
{
	machine->isolated_until = world.now + duration();
	TRACE(machine, "is ISOLATED until %" PRId64, machine->isolated_until / MS(1));
}

static void crash_host(struct host *host)
{
	host_crash(host, random_scale(MS(1), duration()));
}

static void pause_host(struct host *host)
{
	pause_machine(&host->machine);
}

static void isolate_host(struct host *host)
{
	isolate_machine(&host->machine);
}

static void cut_link(struct host *host)
{
	struct server *server = any_server();
	bool upwards = chance(50);
	int64_t span = duration();
	TRACE(&host->machine, "is CUT OFF %s %s until %" PRId64, upwards ? "towards" : "from", server->machine.name,
	      (world.now + span) / MS(1));
	network_cut(host, server, upwards, span);
}

static void crash_server(struct host *host)
{
	server_crash(any_server(), chance(60) ? random_scale(MS(1), MS(200)) : duration());
}

static void pause_server(struct host *host)
{
	pause_machine(&any_server()->machine);
}

static void isolate_server(struct host *host)
{
	isolate_machine(&any_server()->machine);
}

static void evict_now(void *context)
{
	struct server *server = context;
	uint64_t session = hosts[random_below(host_count)].session_id;
	if (!world.healed && authority_evict(server->authority, session, machine_clock(&server->machine)))
		TRACE(&server->machine, "EVICTS %" PRIx64, session);
}

static void recall_now(void *context)
{
	struct server *server = context;
	TRACE(&server->machine, "RECALLS for a listing");
	authority_recall(server->authority, chance(50) ? volume.files[0].key : NULL, machine_clock(&server->machine));
}

static void on_any_server(void (*action)(void *server))
{
	struct server *server = any_server();
	if (server->machine.up)
		world_schedule(&server->machine, 0, action, server);
}

static void evict(struct host *host)
{
	on_any_server(evict_now);
}

static void recall(struct host *host)
{
	on_any_server(recall_now);
}

static bool allocation_fails(void)
{
	if (world.now >= climate.memory_short_until || !chance(climate.memory_failures))
		return false;
	climate.memory_failed_at = world.now;
	TRACE(NULL, "an allocation fails");
	return true;
}

static void run_short_of_memory(struct host *host)
{
	climate.memory_short_until = world.now + duration();
	climate.memory_failures = chance(20) ? 100 : (unsigned)random_scale(4, 64);
	TRACE(NULL, "MEMORY IS SHORT until %" PRId64, climate.memory_short_until / MS(1));
}

/* Benign faults come one at a time, with room to recover from each. */
static void disturb_store(struct host *host)
{
	if (world.weather == WEATHER_BENIGN && world.now < climate.quiet_until)
		return;
	climate.quiet_until = world.now + MS(1000);
	climate.store->disturb();
}

enum fault {
	/* Benign. */
	STORE,
	RECALL,
	UNMOUNT,
	/* Mere outages. */
	PAUSE_HOST,
	ISOLATE_HOST,
	CUT_LINK,
	PAUSE_SERVER,
	ISOLATE_SERVER,
	/* The rest. */
	CRASH_HOST,
	CRASH_SERVER,
	EVICT,
	MEMORY,
};

enum { BENIGN_FAULTS = PAUSE_HOST, OUTAGES = (1 << CRASH_HOST) - (1 << PAUSE_HOST) };

static void (*const faults[])(struct host *host) = {
	[STORE] = disturb_store,
	[RECALL] = recall,
	[UNMOUNT] = host_unmount,
	[PAUSE_HOST] = pause_host,
	[ISOLATE_HOST] = isolate_host,
	[CUT_LINK] = cut_link,
	[PAUSE_SERVER] = pause_server,
	[ISOLATE_SERVER] = isolate_server,
	[CRASH_HOST] = crash_host,
	[CRASH_SERVER] = crash_server,
	[EVICT] = evict,
	[MEMORY] = run_short_of_memory,
};

/* Two holders take a holder that is away and a server that forgets, which chance alone seldom brings together. */
static unsigned dangerous_mix(void)
{
	static const unsigned mixes[] = {
		1 << ISOLATE_HOST | 1 << CRASH_SERVER,
		1 << ISOLATE_HOST | 1 << STORE,
		1 << ISOLATE_HOST | 1 << STORE | 1 << CRASH_SERVER,
		1 << CUT_LINK | 1 << CRASH_SERVER | 1 << EVICT,
		1 << CUT_LINK | 1 << STORE,
	};
	if (volume.by_path && chance(50))
		return 1 << MEMORY | (chance(50) ? 1 << EVICT : 0);
	return mixes[random_below(COUNT_OF(mixes))];
}

static void strike(void *victim)
{
	unsigned kind;
	do
		kind = random_below(COUNT_OF(faults));
	while (!(climate.faults >> kind & 1));
	if (!world.healed)
		faults[kind](victim ? victim : &hosts[random_below(host_count)]);
}

int64_t weather_setup(const struct store_model *store)
{
	climate = (struct climate){ .store = store, .memory_failed_at = -1 };
	allocations.should_fail = allocation_fails;
	int64_t span = random_between(MS(300), MS(3 * servers_longest_lease()));
	if (world.weather == WEATHER_CALM)
		return span;
	unsigned kinds = world.weather == WEATHER_BENIGN ? BENIGN_FAULTS : COUNT_OF(faults);
	for (unsigned count = 1 + random_below(6); count; count--)
		climate.faults |= 1U << random_below(kinds);
	climate.faults |= chance(world.weather == WEATHER_BENIGN ? 80 : 20);
	if (world.weather == WEATHER_STORM && chance(50))
		climate.faults = dangerous_mix();
	if (world.weather == WEATHER_STORM && host_count == 1 && chance(50))
		climate.faults = OUTAGES;
	climate.provocations = random_below(6);
	for (unsigned count = 1 + random_below(chance(25) ? 20 : 5); count; count--)
		world_schedule(NULL, random_between(MS(20), span), strike, NULL);
	return span + MS(servers_longest_lease()) * random_below(2);
}

void weather_provoke(struct host *host)
{
	if (!world.now || !climate.provocations || !chance(host ? 5 : 50))
		return;
	climate.provocations--;
	world_schedule(NULL, random_scale(10, MS(host ? 20 : 200)), strike, chance(70) ? host : NULL);
}

/* A pause that has begun runs its course. */
void weather_heal(void)
{
	TRACE(NULL, "FAULTS STOP");
	world.healed = true;
	climate.memory_short_until = 0;
	climate.provocations = 0;
	climate.store->heal();
	for (unsigned i = 0; i < server_count; i++) {
		servers[i].machine.isolated_until = 0;
		server_start(&servers[i]);
	}
	for (unsigned i = 0; i < host_count; i++) {
		hosts[i].machine.isolated_until = 0;
		host_start(&hosts[i]);
	}
}

/* An outage with no competitor costs nothing, unless it makes another server take over. */
bool weather_may_cost_locks(void)
{
	bool is_mere_outage = host_count == 1 && climate.store == &directory_model && !(climate.faults & ~OUTAGES);
	return world.weather == WEATHER_STORM && (!is_mere_outage || schedule_limits.refuse_calls);
}

bool weather_was_short_of_memory(int64_t since)
{
	return climate.memory_failed_at >= since;
}
