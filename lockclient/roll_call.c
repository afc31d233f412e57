/* A mount may be cut off from one member of a cluster and still hold locks with the others, so each member is asked. */
#include "lockclient/roll_call.h"

#include "core/timing.h"
#include "core/wire.h"
#include "lockclient/exchange.h"
#include "support/clock.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FIRST_PAUSE_MS = 1, LONGEST_PAUSE_MS = 50, LEAST_PATIENCE_MS = 250 };

enum progress {
	PROGRESS_UNREADY, /* it has not begun the roll call */
	PROGRESS_WAITING,
	PROGRESS_DONE,
	PROGRESS_TOO_OLD,
	PROGRESS_FAILED,
};

struct asked_server {
	char address[LIMIT_LABEL_BYTES + 1];
	uint64_t server, roll_call;
	enum progress progress;
	struct reply *reply; /* its last, or NULL */
};

struct caller {
	const struct roll_call_setup *setup;
	struct transport *transport;
	uint64_t service;
	int64_t patience_ms;
	size_t count;
	struct asked_server servers[LIMIT_MEMBERS];
};

static enum progress progress_of(const struct reply *reply)
{
	if (!(reply->features & FEATURE_MARKERS))
		return PROGRESS_TOO_OLD;
	if (!reply->roll_call)
		return PROGRESS_UNREADY;
	return reply->unanswered ? PROGRESS_WAITING : PROGRESS_DONE;
}

static int ask(struct caller *caller, struct asked_server *asked, char error[ERROR_BYTES])
{
	struct request request = {
		.serial = 1,
		.introduction.volume = caller->setup->volume,
		.calls_roll = true,
		.roll_call = asked->roll_call,
	};
	exchange_new_identity(NULL, &request.session, request.proof);
	size_t length = 0;
	char *body = wire_encode_request(&request, &length);
	struct reply *reply = NULL;
	int r = exchange_post(caller->transport, asked->address, body, length, caller->patience_ms, &reply, error);
	free(body);
	asked->progress = PROGRESS_FAILED;
	if (r < 0)
		return r;
	if (!reply->service || (caller->service && reply->service != caller->service)) {
		wire_free_reply(reply);
		return explain(error, -ECONNREFUSED, "the lock server at %.200s is starting anew; see its log",
			       asked->address);
	}
	/* The number meant something else to a server that has restarted. */
	bool has_restarted = asked->roll_call && reply->server != asked->server;
	asked->progress = has_restarted ? PROGRESS_UNREADY : progress_of(reply);
	asked->roll_call = has_restarted ? 0 : reply->roll_call;
	asked->server = reply->server;
	wire_free_reply(asked->reply);
	asked->reply = reply;
	return 0;
}

static bool is_listed(const struct caller *caller, uint64_t server)
{
	for (size_t i = 0; i < caller->count; i++)
		if (caller->servers[i].server == server)
			return true;
	return false;
}

static void learn_members(struct caller *caller, const struct reply *reply)
{
	for (size_t i = 0; i < reply->member_count && caller->count < LIMIT_MEMBERS; i++) {
		const struct member *member = &reply->members[i];
		if (!*member->address || is_listed(caller, member->server))
			continue;
		struct asked_server *asked = &caller->servers[caller->count++];
		asked->server = member->server;
		(void)snprintf(asked->address, sizeof asked->address, "%s", member->address);
	}
}

static int ask_first(struct caller *caller, char error[ERROR_BYTES])
{
	const struct roll_call_setup *setup = caller->setup;
	struct asked_server *first = &caller->servers[0];
	int r = explain(error, -EINVAL, "no lock server is named");
	for (size_t i = 0; i < setup->server_count && r < 0; i++) {
		(void)snprintf(first->address, sizeof first->address, "%s", setup->servers[i]);
		r = ask(caller, first, error);
	}
	if (r < 0)
		return r;
	caller->count = 1;
	caller->service = first->reply->service;
	caller->patience_ms = earlier(setup->timeout_ms, later(patience_ms(first->reply->lease_ms), LEAST_PATIENCE_MS));
	learn_members(caller, first->reply);
	return 0;
}

static bool any_is(const struct caller *caller, enum progress progress)
{
	for (size_t i = 0; i < caller->count; i++)
		if (caller->servers[i].progress == progress)
			return true;
	return false;
}

/* A member that is not ready renews no lease, so it is waited for only while no other can stand in for it. */
static bool is_over(const struct caller *caller)
{
	if (any_is(caller, PROGRESS_WAITING))
		return false;
	return any_is(caller, PROGRESS_DONE) || any_is(caller, PROGRESS_TOO_OLD) || !any_is(caller, PROGRESS_UNREADY);
}

/* Leaves the last failure in `error`. */
static void ask_until(struct caller *caller, int64_t deadline_ms, char error[ERROR_BYTES])
{
	for (int64_t pause_ms = FIRST_PAUSE_MS;; pause_ms = earlier(2 * pause_ms, LONGEST_PAUSE_MS)) {
		for (size_t i = 0; i < caller->count && clock_now_ms() < deadline_ms; i++) {
			struct asked_server *asked = &caller->servers[i];
			bool is_pending = asked->progress == PROGRESS_UNREADY || asked->progress == PROGRESS_WAITING;
			if (is_pending && ask(caller, asked, error) == 0)
				learn_members(caller, asked->reply);
		}
		int64_t left_ms = deadline_ms - clock_now_ms();
		if (is_over(caller) || left_ms <= 0)
			return;
		poll(NULL, 0, (int)earlier(pause_ms, left_ms));
	}
}

static void add_testimony(struct roll_call *call, const struct witness *witness)
{
	for (size_t i = 0; i < call->count; i++) {
		const struct testimony *other = &call->testimonies[i];
		if (other->marker.state == witness->marker.state && strcmp(other->volume, witness->volume) == 0)
			return;
	}
	if (call->count == LIMIT_WITNESSES)
		return;
	struct testimony *testimony = &call->testimonies[call->count++];
	(void)snprintf(testimony->host, sizeof testimony->host, "%s", witness->host);
	(void)snprintf(testimony->mountpoint, sizeof testimony->mountpoint, "%s", witness->mountpoint);
	(void)snprintf(testimony->volume, sizeof testimony->volume, "%s", witness->volume);
	testimony->path_keys = witness->path_keys;
	testimony->marker = witness->marker;
}

static int conclude(const struct caller *caller, struct roll_call *call, char error[ERROR_BYTES])
{
	call->service = caller->service;
	call->held = any_is(caller, PROGRESS_DONE) || any_is(caller, PROGRESS_WAITING);
	call->complete = call->held && !any_is(caller, PROGRESS_WAITING);
	call->count = 0;
	for (size_t i = 0; i < caller->count; i++) {
		const struct reply *reply = caller->servers[i].reply;
		for (size_t w = 0; reply && w < reply->witness_count; w++)
			add_testimony(call, &reply->witnesses[w]);
	}
	if (call->held || any_is(caller, PROGRESS_TOO_OLD))
		return 0;
	if (any_is(caller, PROGRESS_FAILED))
		return -ECONNREFUSED;
	return explain(error, -ETIMEDOUT, "the lock server at %.200s is not ready; see its log",
		       caller->servers[0].address);
}

static int hold(struct caller *caller, struct roll_call *call, char error[ERROR_BYTES])
{
	int r = ask_first(caller, error);
	if (r < 0)
		return r;
	ask_until(caller, clock_now_ms() + caller->servers[0].reply->lease_ms, error);
	return conclude(caller, call, error);
}

int roll_call_hold(const struct roll_call_setup *setup, struct roll_call *ret_call, char error[ERROR_BYTES])
{
	struct caller caller = {
		.setup = setup,
		.transport = transport_new(setup->transport),
		.patience_ms = setup->timeout_ms,
	};
	if (!caller.transport)
		return explain(error, -ENOMEM, "out of memory");
	int r = hold(&caller, ret_call, error);
	for (size_t i = 0; i < caller.count; i++)
		wire_free_reply(caller.servers[i].reply);
	transport_free(caller.transport);
	return r;
}

const struct testimony *roll_call_find(const struct roll_call *call, enum marker_state state)
{
	for (size_t i = 0; i < call->count; i++)
		if (call->testimonies[i].marker.state == state)
			return &call->testimonies[i];
	return NULL;
}

const struct testimony *roll_call_find_bad(const struct roll_call *call)
{
	const struct testimony *gone = roll_call_find(call, MARKER_IS_GONE);
	return gone ? gone : roll_call_find(call, MARKER_IS_CHANGED);
}

int roll_call_allow_new_volume(const struct roll_call *call, const char *directory, char error[ERROR_BYTES])
{
	const struct testimony *bad = roll_call_find_bad(call);
	if (!bad)
		return 0;
	return explain(
		error, -EBUSY,
		"will not make %.100s a new volume while %.64s has volume %.32s mounted on %.80s and finds its "
		"marker %s, as the two would not share locks; put the marker back with `latchctl init --restore` "
		"on that volume's backing, or unmount it there; `latchctl evict` clears a dead host",
		directory, bad->host, bad->volume, bad->mountpoint,
		bad->marker.state == MARKER_IS_GONE ? "gone" : "changed");
}
