#include "tests/sim/messages.h"

#include "core/wire.h"
#include "tests/unit/allocation.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct request *clone_request(const struct request *request)
{
	struct request *copy = world_copy(request, sizeof *request);
	struct op *ops = world_copy(request->ops, request->op_count * sizeof *ops);
	for (size_t i = 0; i < request->op_count; i++) {
		ops[i].key = world_copy_text(ops[i].key);
		ops[i].label.command = world_copy_text(ops[i].label.command);
		ops[i].label.path = world_copy_text(ops[i].label.path);
	}
	copy->ops = ops;
	copy->introduction.host = world_copy_text(request->introduction.host);
	copy->introduction.mountpoint = world_copy_text(request->introduction.mountpoint);
	copy->introduction.volume = world_copy_text(request->introduction.volume);
	return copy;
}

static const struct reply *clone_reply(const struct reply *reply)
{
	struct reply *copy = world_copy(reply, sizeof *reply);
	struct event *events = world_copy(reply->events, reply->event_count * sizeof *events);
	struct member *members = world_copy(reply->members, reply->member_count * sizeof *members);
	for (size_t i = 0; i < reply->event_count; i++) {
		events[i].key = world_copy_text(events[i].key);
		events[i].host = world_copy_text(events[i].host);
		events[i].path = world_copy_text(events[i].path);
	}
	for (size_t i = 0; i < reply->member_count; i++)
		members[i].address = world_copy_text(members[i].address);
	copy->events = events;
	copy->members = members;
	copy->reason = world_copy_text(reply->reason);
	return copy;
}

/* The codec runs outside the allocation faults: to the protocol, its failure is only a lost message. */
const struct request *request_copy(const struct request *request, bool as_json)
{
	if (!as_json)
		return clone_request(request);
	struct allocation_faults saved = allocations;
	allocations_succeed();
	char error[WIRE_ERROR_BYTES] = "out of memory";
	struct request *decoded = NULL;
	size_t length;
	char *text = wire_encode_request(request, &length);
	CHECK(text && wire_decode_request(text, length, &decoded, error) == 0, "a request does not decode: %s", error);
	const struct request *copy = clone_request(decoded);
	wire_free_request(decoded);
	free(text);
	allocations = saved;
	return copy;
}

const struct reply *reply_copy(const struct reply *reply, bool as_json)
{
	if (!as_json)
		return clone_reply(reply);
	struct allocation_faults saved = allocations;
	allocations_succeed();
	char error[WIRE_ERROR_BYTES] = "out of memory";
	struct reply *decoded = NULL;
	size_t length;
	char *text = wire_encode_reply(reply, &length);
	CHECK(text && wire_decode_reply(text, length, &decoded, error) == 0, "a reply does not decode: %s", error);
	const struct reply *copy = clone_reply(decoded);
	wire_free_reply(decoded);
	free(text);
	allocations = saved;
	return copy;
}

static const char *const mode_names[] = { "none", "read", "write" };

const char *lock_text(const struct lock *lock)
{
	static const char *const classes[] = { "fcntl", "flock", "name", "tree", "token" };
	static char text[128];
	char last[24] = "";
	if (lock->range.last != INT64_MAX)
		snprintf(last, sizeof last, "%" PRId64, lock->range.last);
	snprintf(text, sizeof text, "%s %s [%" PRId64 "..%s] owner %" PRIu64 "%s", classes[lock->class],
		 mode_names[lock->mode], lock->range.first, last, lock->owner,
		 lock->coherent	 ? " coherent"
		 : lock->onehost ? " onehost"
				 : "");
	return text;
}

const char *key_text(const char *key)
{
	return key && strchr(key, ':') ? strchr(key, ':') + 1 : "";
}

static void print_number(const char *name, uint64_t value)
{
	if (value)
		printf(" %s=%" PRIu64, name, value);
}

static void print_hex(const char *name, uint64_t value)
{
	if (value)
		printf(" %s=%" PRIx64, name, value);
}

static void print_flag(const char *name, bool value)
{
	if (value)
		printf(" %s", name);
}

static void print_op(uint64_t number, const struct op *op)
{
	static const char *const kinds[] = { "LOCK",	  "QUERY",	"RETRY",  "CANCEL",   "UNLOCK",
					     "DOWNGRADE", "CLOSING",	"ASSERT", "CLAIM",    "CLAIMED",
					     "WAITS",	  "CLOSE",	"GOING",  "ANSWER",   "MARKER",
					     "CHANGE",	  "WRITE_BACK", "LABEL",  "DESCRIBED" };
	printf("%24sop %" PRIu64 " %s %s %s", "", number, op->kind < COUNT_OF(kinds) ? kinds[op->kind] : "?",
	       key_text(op->key), op->lock.owner ? lock_text(&op->lock) : "");
	print_number("call", op->call);
	print_flag(op->wait == WAIT_POLL ? "poll" : "wait", op->wait);
	print_number("waited", (uint64_t)op->waited_ms);
	print_number("stamp", op->stamp);
	print_flag("delegate", op->delegate);
	print_flag("first", op->first);
	print_flag("last", op->last);
	print_flag("closing", op->closing);
	print_flag("going", op->going);
	print_number("question", op->question);
	print_number("delegation", op->delegation);
	print_hex("slots", op->slots);
	print_number("epoch", op->epoch);
	print_hex("origin", op->change.origin);
	print_number("serial", op->change.serial);
	putchar('\n');
}

static void print_event(uint64_t number, const struct event *event)
{
	static const char *const kinds[] = { "GRANTED",	     "CONFLICT", "FREE",	 "REFUSED",   "RECALL",
					     "OFFER",	     "WITHDRAW", "EDGE",	 "ONEHOST",   "QUESTION",
					     "CHECK_MARKER", "CHANGE",	 "TOKEN_RECALL", "UNORDERED", "DESCRIBE" };
	printf("%24sevent %" PRIu64 " %s %s %s", "", number, event->kind < COUNT_OF(kinds) ? kinds[event->kind] : "?",
	       key_text(event->key), event->lock.mode ? lock_text(&event->lock) : "");
	print_number("after", event->after);
	print_number("call", event->call);
	print_flag("stale", event->stale);
	print_flag("permit", event->permit);
	print_number("delegation", event->delegation);
	print_hex("slots", event->slots);
	print_number("epoch", event->epoch);
	print_flag("blind", event->blind);
	print_number("question", event->question);
	print_hex("origin", event->change.origin);
	print_number("serial", event->change.serial);
	if (event->kind == EVENT_EDGE)
		printf(" %" PRIx64 "/%" PRIu64 " waits for %" PRIx64 "/%" PRIu64, event->edge.session,
		       event->edge.owner, event->edge.blocker_session, event->edge.blocker_owner);
	putchar('\n');
}

void request_trace(const struct machine *machine, const char *what, unsigned number, const struct request *request)
{
	if (!world.tracing)
		return;
	world_print(machine,
		    "%s #%u: session %" PRIx64 " server %" PRIx64 " epoch %" PRIu64 " seen %" PRIu64 " park %" PRId64
		    "%s",
		    what, number, request->session, request->server, request->epoch, request->seen, request->park_ms,
		    request->join ? " join" : "");
	for (size_t i = 0; i < request->op_count; i++)
		print_op(request->first_op + i, &request->ops[i]);
}

void reply_trace(const struct machine *machine, const char *what, unsigned number, const struct reply *reply)
{
	static const char *const statuses[] = { "RETRY", "OK", "ELSEWHERE", "LOST", "STRANGER", "REFUSED" };
	if (!world.tracing)
		return;
	world_print(machine,
		    "%s #%u: %s server %" PRIx64 " epoch %" PRIu64 " applied %" PRIu64 " slots %" PRIx64
		    " members %zu %s",
		    what, number, statuses[reply->status], reply->server, reply->epoch, reply->applied, reply->slots,
		    reply->member_count, reply->reason ? reply->reason : "");
	for (size_t i = 0; i < reply->event_count; i++)
		print_event(reply->first_event + i, &reply->events[i]);
}
