#include "tests/sim/servers.h"

#include "core/timing.h"
#include "tests/sim/ledger.h"
#include "tests/sim/network.h"
#include "tests/sim/weather.h"

#include <inttypes.h>

struct server servers[MAX_SERVERS];
unsigned server_count;

static const struct store_model *store;
static struct authority_hooks hooks[MAX_SERVERS];
static int64_t longest_lease_ms, last_recovery;
static bool any_old;

bool servers_any_old(void)
{
	return any_old;
}

int64_t servers_longest_lease(void)
{
	return longest_lease_ms;
}

int64_t servers_last_recovery(void)
{
	return last_recovery;
}

static void watch_slots(struct server *server)
{
	uint64_t granting = authority_owned_slots(server->authority) & ~authority_recovering_slots(server->authority);
	if (granting & ~server->granting_slots)
		last_recovery = world.now;
	server->granting_slots = granting;
}

bool servers_vouch_for(uint64_t session)
{
	return store->vouches_for && store->vouches_for(session);
}

uint64_t servers_granting_besides(const struct server *server)
{
	uint64_t slots = 0;
	for (const struct server *other = servers; other < servers + server_count; other++)
		if (other != server && other->authority &&
		    authority_is_granting(other->authority, machine_clock(&other->machine)))
			slots |= authority_owned_slots(other->authority);
	return slots;
}

static void on_notice(void *context, enum authority_notice notice, uint64_t session, const char *host, const char *text)
{
	static const char *const names[] = { "joined", "left", "revoked", "refused", "recovered" };
	struct server *server = context;
	TRACE(&server->machine, "notice: %s %" PRIx64 " %s", names[notice], session, text ? text : "");
	if (notice == AUTHORITY_REVOKED || notice == AUTHORITY_RECOVERED)
		weather_provoke(NULL);
}

static void run_server(struct machine *machine)
{
	struct server *server = (struct server *)machine;
	int64_t now = machine_clock(machine);
	if (authority_tick_due(server->authority) <= now)
		authority_tick(server->authority, now);
	int64_t due = store->step(server, now);
	if (!machine->up)
		return;
	watch_slots(server);
	machine_set_alarm(machine, earlier(due, authority_tick_due(server->authority)));
}

static void start_again(void *server)
{
	server_start(server);
}

static int64_t random_lease(void)
{
	return 500 * random_between(2, 5);
}

void server_start(struct server *server)
{
	if (server->machine.up)
		return;
	if (chance(50))
		server->lease_ms = random_lease();
	if (store->prepare)
		store->prepare(server);
	longest_lease_ms = later(longest_lease_ms, server->lease_ms);
	server->authority = authority_new(server->lease_ms, &hooks[server->index]);
	if (!server->authority) {
		world_schedule(NULL, MS(10), start_again, server);
		return;
	}
	/* One that takes over coherent locks of two hosts must revoke one of them, which is not benign. */
	bool may_be_old = world.has_old_parties && !(volume.has_tokens && world.weather == WEATHER_BENIGN);
	server->is_old = may_be_old && chance(40);
	any_old |= server->is_old;
	authority_withhold_features(server->authority, server->is_old ? ALL_FEATURES : 0);
	/* The machine may have been rebooted. */
	if (chance(30))
		server->machine.clock_offset = random_scale(1000, 1000000000) - world.now / MS(1);
	server->machine.up = true;
	TRACE(&server->machine, "STARTS with a lease of %" PRId64 " ms", server->lease_ms);
	store->start(server);
	weather_provoke(NULL);
	run_server(&server->machine);
}

static void stop(struct server *server)
{
	if (!server->machine.up)
		return;
	machine_crash(&server->machine);
	store->stop(server);
	authority_free(server->authority);
	server->authority = NULL;
	CHECK(!server->unanswered, "a request was never answered");
}

void server_crash(struct server *server, int64_t downtime)
{
	TRACE(&server->machine, "CRASHES");
	stop(server);
	world_schedule(NULL, downtime, start_again, server);
}

void servers_setup(const struct store_model *model)
{
	store = model;
	last_recovery = 0;
	any_old = false;
	longest_lease_ms = random_lease();
	int64_t lease_ms = longest_lease_ms;
	server_count = store->setup();
	for (unsigned i = 0; i < server_count; i++) {
		servers[i] = (struct server){ .index = i, .lease_ms = lease_ms };
		hooks[i] = (struct authority_hooks){ &servers[i], network_reply, on_notice };
		machine_add(&servers[i].machine, "server", i, run_server);
		servers[i].machine.up = false;
	}
	for (unsigned i = 0; i < server_count; i++)
		server_start(&servers[i]);
}

void servers_teardown(void)
{
	for (unsigned i = 0; i < server_count; i++)
		stop(&servers[i]);
}
