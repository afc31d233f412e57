#include "tests/sim/network.h"

#include "tests/sim/markers.h"
#include "tests/sim/messages.h"

#include <string.h>
#include <utlist.h>

struct exchange {
	unsigned number;
	struct host *host;
	struct server *server;
	unsigned link;
	enum lane lane;
	const struct request *request;
	struct delivery *delivery; /* the one on the host's own connection */
	bool over;
};

/* One arrival of a request at a server. */
struct delivery {
	struct exchange *exchange;
	const struct reply *reply; /* NULL: the connection broke */
	bool repeated;		   /* a copy, whose reply goes nowhere */
	bool waiting;		   /* in the server's list of unanswered ones */
	struct delivery *prev, *next;
};

static struct network {
	unsigned exchanges;
	bool as_json;
	int64_t latency, distance;
	unsigned loss, lateness, repeats; /* per cent */
	int64_t cut_until[MAX_HOSTS][MAX_SERVERS][2];
} network;

static unsigned storm_rate(void)
{
	return world.weather == WEATHER_STORM && chance(50) ? (unsigned)random_scale(1, 32) : 0;
}

void network_setup(void)
{
	network = (struct network){ .as_json = random_below(200) == 0, .latency = random_scale(100, GOOD_LATENCY) };
	if (world.weather == WEATHER_CALM && chance(25))
		network.distance = random_scale(MS(5), MS(60));
	network.loss = storm_rate();
	network.lateness = storm_rate();
	network.repeats = world.weather == WEATHER_BENIGN ? random_below(5) : storm_rate();
	TRACE(NULL, "network: %u%% lost, %u%% late, %u%% repeated%s", network.loss, network.lateness, network.repeats,
	      network.as_json ? ", as JSON" : "");
}

void network_cut(const struct host *host, const struct server *server, bool upwards, int64_t duration)
{
	network.cut_until[host->index][server->index][upwards] = world.now + duration;
}

static bool happens(unsigned percent)
{
	return percent && !world.healed && chance(percent);
}

static int64_t long_delay(void)
{
	return random_scale(MS(2), MS(2 * servers_longest_lease()));
}

int64_t network_distance(void)
{
	return network.distance;
}

static int64_t latency(const struct exchange *exchange)
{
	if (happens(network.lateness))
		return long_delay();
	return random_between(network.latency / 4, network.latency) + (exchange->host->index ? 0 : network.distance);
}

static bool is_lost(const struct exchange *exchange, bool upwards)
{
	const struct host *host = exchange->host;
	const struct server *server = exchange->server;
	return !world.healed &&
	       (world.now < network.cut_until[host->index][server->index][upwards] ||
		machine_is_isolated(&host->machine) || machine_is_isolated(&server->machine) || happens(network.loss));
}

static void reach_host(void *context)
{
	struct delivery *delivery = context;
	struct exchange *exchange = delivery->exchange;
	if (exchange->over)
		return;
	exchange->over = true;
	if (delivery->reply)
		reply_trace(&exchange->host->machine, "gets", exchange->number, delivery->reply);
	else
		TRACE(&exchange->host->machine, "#%u: the connection broke", exchange->number);
	host_on_outcome(exchange->host, exchange->link, exchange->lane, delivery->reply);
}

static void send_down(struct delivery *delivery)
{
	struct exchange *exchange = delivery->exchange;
	if (delivery->repeated || exchange->over)
		return;
	if (is_lost(exchange, false)) {
		TRACE(NULL, "the answer to #%u is lost", exchange->number);
		delivery->reply = NULL;
		if (!happens(network.loss ? 30 : 0))
			return;
	}
	world_schedule(&exchange->host->machine, latency(exchange), reach_host, delivery);
}

/* The decoder of an old party would refuse the whole message. */
static bool have_tokens(const struct server *server, const struct request *request)
{
	return !server->is_old && request->features & FEATURE_TOKENS;
}

static void check_events_are_known(const struct server *server, const struct request *request,
				   const struct reply *reply)
{
	bool both_are_new = !server->is_old && request->features;
	for (size_t i = 0; i < reply->event_count; i++) {
		enum event_kind kind = reply->events[i].kind;
		CHECK(both_are_new || kind != EVENT_QUESTION, "a question involves an old party");
		CHECK(both_are_new || kind != EVENT_CHECK_MARKER, "a roll call involves an old party");
		CHECK(both_are_new || !reply->events[i].permit, "a permit involves an old party");
		CHECK(have_tokens(server, request) || (kind != EVENT_TOKEN_RECALL && kind != EVENT_UNORDERED),
		      "an event of tokens involves an old party");
	}
}

static void check_ops_are_known(const struct server *server, const struct request *request, uint64_t incarnation)
{
	bool both_are_new = !server->is_old && request->features;
	for (size_t i = 0; i < request->op_count && request->server == incarnation; i++) {
		enum op_kind kind = request->ops[i].kind;
		CHECK(both_are_new || (kind != OP_GOING && kind != OP_ANSWER), "an answer involves an old party");
		CHECK(both_are_new || kind != OP_MARKER, "a marker's check involves an old party");
		CHECK(!both_are_new || kind != OP_CLOSING, "a close that released nothing cost a request");
		const struct lock *lock = &request->ops[i].lock;
		CHECK(have_tokens(server, request) ||
			      (kind != OP_WRITE_BACK && lock->class != CLASS_TOKEN && !lock->coherent),
		      "an op of tokens involves an old party");
	}
}

void network_reply(void *context, void *connection, const struct reply *reply)
{
	struct server *server = context;
	struct delivery *delivery = connection;
	CHECK(delivery->waiting, "a request was answered twice");
	CHECK(!(reply->slots & servers_granting_besides(server)), "old map: %s renews a slot that has moved on",
	      server->machine.name);
	check_ops_are_known(server, delivery->exchange->request, reply->server);
	check_events_are_known(server, delivery->exchange->request, reply);
	markers_check_reply(server, reply);
	delivery->waiting = false;
	DL_DELETE(server->unanswered, delivery);
	if (server->machine.up) {
		TRACE(&server->machine, "answers #%u", delivery->exchange->number);
		delivery->reply = reply_copy(reply, network.as_json);
	}
	send_down(delivery);
}

static void reach_process(void *context)
{
	struct delivery *delivery = context;
	struct exchange *exchange = delivery->exchange;
	struct server *server = exchange->server;
	TRACE(&server->machine, "receives #%u%s", exchange->number, delivery->repeated ? " again" : "");
	delivery->waiting = true;
	DL_APPEND(server->unanswered, delivery);
	authority_receive(server->authority, exchange->request, delivery, machine_clock(&server->machine));
}

static void reach_server(void *context)
{
	struct delivery *delivery = context;
	struct machine *machine = &delivery->exchange->server->machine;
	if (!machine->up) {
		send_down(delivery);
	} else if (machine->paused_until > world.now) {
		world_schedule(machine, 0, reach_process, delivery);
	} else {
		reach_process(delivery);
		machine->run(machine);
	}
}

static struct delivery *send_up(struct exchange *exchange, bool repeated)
{
	struct delivery *delivery = world_allocate(sizeof *delivery);
	delivery->exchange = exchange;
	delivery->repeated = repeated;
	if (is_lost(exchange, true))
		TRACE(NULL, "#%u is lost", exchange->number);
	else
		world_schedule(NULL, repeated && chance(50) ? long_delay() : latency(exchange), reach_server, delivery);
	return delivery;
}

static struct server *server_at(const char *address)
{
	for (unsigned i = 0; i < server_count; i++)
		if (strcmp(servers[i].machine.name, address) == 0)
			return &servers[i];
	world_fail("a request to the unknown address \"%s\"", address);
}

struct exchange *network_send(struct host *host, const struct ticket *ticket, const struct request *request)
{
	struct exchange *exchange = world_allocate(sizeof *exchange);
	*exchange = (struct exchange){ .number = ++network.exchanges,
				       .host = host,
				       .server = server_at(ticket->address),
				       .link = ticket->link,
				       .lane = ticket->lane,
				       .request = request_copy(request, network.as_json) };
	request_trace(&host->machine, ticket->address, exchange->number, request);
	exchange->delivery = send_up(exchange, false);
	if (happens(network.repeats))
		send_up(exchange, true);
	return exchange;
}

static void hang_up(void *context)
{
	struct exchange *exchange = context;
	struct server *server = exchange->server;
	if (!exchange->delivery->waiting)
		return;
	TRACE(&server->machine, "sees the connection of #%u close", exchange->number);
	authority_hangup(server->authority, exchange->request->session, exchange->delivery,
			 machine_clock(&server->machine));
}

void network_abandon(struct exchange *exchange)
{
	TRACE(&exchange->host->machine, "gives up on #%u", exchange->number);
	exchange->over = true;
	if (exchange->delivery->waiting && !is_lost(exchange, true) && chance(70))
		world_schedule(&exchange->server->machine, latency(exchange), hang_up, exchange);
}
