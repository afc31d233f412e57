#include "core/wire_schema.h"

#include "core/bounds.h"
#include "core/message.h"
#include "core/text.h"
#include "core/wire_arena.h"

#include <assert.h>

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))
#define FIELD(text, member, ...)                                                                                       \
	{                                                                                                              \
		.name = (text), .name_length = sizeof(text) - 1, .offset = offsetof(MESSAGE, member),                  \
		.type = __VA_ARGS__                                                                                    \
	}
#define NUMBER WIRE_NUMBER, .limit = WIRE_NUMBER_MAX
#define OFFSET WIRE_NUMBER, .limit = INT64_MAX
#define LABEL WIRE_LABEL, .limit = LIMIT_LABEL_BYTES
#define CHOICE(names) WIRE_CHOICE, .choices = (names), .limit = COUNT_OF(names)
#define LIST(shape, count, most) WIRE_LIST, .item = &(shape), .count_offset = offsetof(MESSAGE, count), .limit = (most)
#define SHAPE(list, check)                                                                                             \
	{                                                                                                              \
		(list), COUNT_OF(list), sizeof(MESSAGE), (check)                                                       \
	}

static_assert(sizeof(enum op_kind) == sizeof(unsigned), "WIRE_CHOICE stores an unsigned");

static const char *const classes[] = {
	[CLASS_FCNTL] = "fcntl", [CLASS_FLOCK] = "flock", [CLASS_NAME] = "name",
	[CLASS_TREE] = "tree",	 [CLASS_TOKEN] = "token",
};
static const char *const modes[] = { [MODE_NONE] = "none", [MODE_READ] = "read", [MODE_WRITE] = "write" };
static const char *const waits[] = { [WAIT_NONE] = "none", [WAIT_WAKE] = "wake", [WAIT_POLL] = "poll" };
static const char *const op_kinds[] = {
	[OP_LOCK] = "lock",	      [OP_QUERY] = "query",	      [OP_RETRY] = "retry",
	[OP_CANCEL] = "cancel",	      [OP_UNLOCK] = "unlock",	      [OP_DOWNGRADE] = "downgrade",
	[OP_CLOSING] = "closing",     [OP_ASSERT] = "assert",	      [OP_CLAIM] = "claim",
	[OP_CLAIMED] = "claimed",     [OP_WAITS] = "waits",	      [OP_CLOSE] = "close",
	[OP_GOING] = "going",	      [OP_ANSWER] = "answer",	      [OP_MARKER] = "marker",
	[OP_CHANGE] = "change",	      [OP_WRITE_BACK] = "write_back", [OP_LABEL] = "label",
	[OP_DESCRIBED] = "described",
};
static const char *const event_kinds[] = {
	[EVENT_GRANTED] = "granted",
	[EVENT_CONFLICT] = "conflict",
	[EVENT_FREE] = "free",
	[EVENT_REFUSED] = "refused",
	[EVENT_RECALL] = "recall",
	[EVENT_OFFER] = "offer",
	[EVENT_WITHDRAW] = "withdraw",
	[EVENT_EDGE] = "edge",
	[EVENT_ONEHOST] = "onehost",
	[EVENT_QUESTION] = "question",
	[EVENT_CHECK_MARKER] = "check_marker",
	[EVENT_CHANGE] = "change",
	[EVENT_TOKEN_RECALL] = "token_recall",
	[EVENT_UNORDERED] = "unordered",
	[EVENT_DESCRIBE] = "describe",
};
static const char *const change_kinds[] = {
	[CHANGE_EVERYTHING] = "everything",
	[CHANGE_FILE] = "file",
	[CHANGE_NAME] = "name",
	[CHANGE_TREE] = "tree",
};
static const char *const marker_states[] = {
	[MARKER_IS_UNKNOWN] = "unknown",
	[MARKER_IS_PRESENT] = "present",
	[MARKER_IS_GONE] = "gone",
	[MARKER_IS_CHANGED] = "changed",
};
static const char *const statuses[] = {
	[STATUS_RETRY] = "retry",	  [STATUS_OK] = "ok",
	[STATUS_ELSEWHERE] = "elsewhere", [STATUS_LOST] = "lost",
	[STATUS_STRANGER] = "stranger",	  [STATUS_REFUSED] = "refused",
};

enum need { NEEDS_KEY = 1, NEEDS_CALL = 2, NEEDS_MODE = 4, NEEDS_RANGE = 8 };

static const char *find_missing(unsigned needs, const char *key, uint64_t call, const struct lock *lock)
{
	if (needs & NEEDS_KEY && !key)
		return "\"key\" is missing";
	if (needs & NEEDS_CALL && !call)
		return "\"call\" is missing";
	if (needs & NEEDS_MODE && lock->mode == MODE_NONE)
		return "\"mode\" must be read or write";
	if (lock->range.first > lock->range.last)
		return "\"start\" is past \"end\"";
	if (needs & NEEDS_RANGE && lock->class != CLASS_FCNTL && !range_contains(lock->range, WHOLE_FILE))
		return "only an fcntl lock may cover part of a file";
	if (lock->coherent && !lock->onehost)
		return "\"coherent\" needs \"onehost\"";
	if (lock->class == CLASS_TOKEN && lock->mode != MODE_NONE && (lock->mode != MODE_WRITE || !lock->coherent))
		return "a token must be a coherent write lock";
	return NULL;
}

static const char *find_missing_in_change(const struct change *change, const char *key)
{
	if (!change->origin)
		return "\"origin\" is missing";
	return key || change->kind == CHANGE_EVERYTHING ? NULL : "\"key\" is missing";
}

static const char *finish_op(void *decoded)
{
	static const unsigned needs[COUNT_OF(op_kinds)] = {
		[OP_LOCK] = NEEDS_KEY | NEEDS_MODE | NEEDS_RANGE,
		[OP_QUERY] = NEEDS_KEY | NEEDS_MODE | NEEDS_RANGE,
		[OP_RETRY] = NEEDS_CALL,
		[OP_CANCEL] = NEEDS_CALL,
		[OP_UNLOCK] = NEEDS_KEY | NEEDS_RANGE,
		[OP_DOWNGRADE] = NEEDS_KEY | NEEDS_RANGE,
		[OP_CLOSING] = NEEDS_KEY,
		[OP_ASSERT] = NEEDS_KEY,
		[OP_GOING] = NEEDS_KEY,
		[OP_ANSWER] = NEEDS_KEY,
		[OP_WRITE_BACK] = NEEDS_KEY,
		[OP_LABEL] = NEEDS_KEY,
	};
	const struct op *op = decoded;
	if (op->kind == OP_CHANGE)
		return find_missing_in_change(&op->change, op->key);
	if (op->lock.class == CLASS_TOKEN && op->kind == OP_LOCK && op->wait != WAIT_WAKE)
		return "a token must be waited for";
	if (op->lock.class == CLASS_TOKEN && (op->kind == OP_QUERY || op->kind == OP_DOWNGRADE))
		return "a token cannot be queried or downgraded";
	unsigned also = op->kind == OP_ASSERT && op->lock.mode != MODE_NONE ? NEEDS_RANGE : 0;
	return find_missing(needs[op->kind] | also, op->key, op->call, &op->lock);
}

static const char *finish_event(void *decoded)
{
	static const unsigned needs[COUNT_OF(event_kinds)] = {
		[EVENT_GRANTED] = NEEDS_CALL | NEEDS_KEY,
		[EVENT_CONFLICT] = NEEDS_CALL | NEEDS_MODE,
		[EVENT_FREE] = NEEDS_CALL,
		[EVENT_REFUSED] = NEEDS_CALL,
		[EVENT_RECALL] = NEEDS_KEY,
		[EVENT_ONEHOST] = NEEDS_CALL,
		[EVENT_QUESTION] = NEEDS_KEY,
		[EVENT_TOKEN_RECALL] = NEEDS_KEY,
		[EVENT_UNORDERED] = NEEDS_KEY,
	};
	const struct event *event = decoded;
	if (event->kind == EVENT_CHANGE)
		return find_missing_in_change(&event->change, event->key);
	return find_missing(needs[event->kind], event->key, event->call, &event->lock);
}

static const char *finish_member(void *decoded)
{
	struct member *member = decoded;
	if (!member->address)
		member->address = "";
	return member->server ? NULL : "\"server\" is missing";
}

static const char *finish_witness(void *decoded)
{
	struct witness *witness = decoded;
	if (!witness->host)
		witness->host = "";
	if (!witness->mountpoint)
		witness->mountpoint = "";
	return witness->volume ? NULL : "\"volume\" is missing";
}

static const char *finish_reply(void *decoded)
{
	struct reply *reply = decoded;
	if (reply->status != STATUS_OK && !reply->reason)
		reply->reason = "";
	if (reply->status == STATUS_OK && !reply->server)
		return "\"server\" is missing";
	if ((reply->status == STATUS_OK || reply->lease_ms) && reply->lease_ms < LIMIT_LEASE_MIN_MS)
		return "\"lease_ms\" is too short";
	return NULL;
}

#define MESSAGE struct op
static const struct wire_field op_fields[] = {
	FIELD("op", kind, CHOICE(op_kinds), .required = true),
	FIELD("key", key, WIRE_KEY),
	FIELD("owner", lock.owner, WIRE_ID),
	FIELD("class", lock.class, CHOICE(classes)),
	FIELD("mode", lock.mode, CHOICE(modes)),
	FIELD("start", lock.range.first, OFFSET),
	FIELD("end", lock.range.last, OFFSET),
	FIELD("onehost", lock.onehost, WIRE_FLAG),
	FIELD("coherent", lock.coherent, WIRE_FLAG),
	FIELD("incarnation", lock.incarnation, WIRE_PID),
	FIELD("pid", label.pid, WIRE_PID),
	FIELD("command", label.command, LABEL),
	FIELD("path", label.path, LABEL),
	FIELD("user", label.user, LABEL),
	FIELD("command_line", label.command_line, LABEL),
	FIELD("call", call, NUMBER),
	FIELD("wait", wait, CHOICE(waits)),
	FIELD("waited_ms", waited_ms, NUMBER),
	FIELD("stamp", stamp, WIRE_ID),
	FIELD("delegate", delegate, WIRE_FLAG),
	FIELD("first", first, WIRE_FLAG),
	FIELD("last", last, WIRE_FLAG),
	FIELD("closing", closing, WIRE_FLAG),
	FIELD("going", going, WIRE_FLAG),
	FIELD("delegation", delegation, CHOICE(modes)),
	FIELD("slots", slots, WIRE_ID),
	FIELD("epoch", epoch, NUMBER),
	FIELD("question", question, NUMBER),
	FIELD("marker_state", marker.state, CHOICE(marker_states)),
	FIELD("inode", marker.inode, WIRE_ID),
	FIELD("change", change.kind, CHOICE(change_kinds)),
	FIELD("origin", change.origin, WIRE_ID),
	FIELD("serial", change.serial, NUMBER),
	FIELD("age_ms", change.age_ms, NUMBER),
};
static const struct wire_shape op_shape = SHAPE(op_fields, finish_op);
#undef MESSAGE

#define MESSAGE struct request
static const struct wire_field request_fields[] = {
	FIELD("version", service, WIRE_PROTOCOL, .required = true),
	FIELD("service", service, WIRE_ID),
	FIELD("server", server, WIRE_ID),
	FIELD("session", session, WIRE_ID),
	FIELD("proof", proof, WIRE_PROOF),
	FIELD("epoch", epoch, NUMBER),
	FIELD("features", features, NUMBER),
	FIELD("serial", serial, NUMBER), /* ends the head; see wire_head.h */
	FIELD("join", join, NUMBER),
	FIELD("host", introduction.host, LABEL),
	FIELD("mountpoint", introduction.mountpoint, LABEL),
	FIELD("volume", introduction.volume, LABEL),
	FIELD("release", introduction.release, LABEL),
	FIELD("marker_inode", introduction.marker_inode, WIRE_ID),
	FIELD("marker_seen", introduction.marker_seen, WIRE_ID),
	FIELD("kernel", introduction.kernel, WIRE_ID),
	FIELD("ignores_case", introduction.ignores_case, WIRE_FLAG),
	FIELD("calls_roll", calls_roll, WIRE_FLAG),
	FIELD("roll_call", roll_call, NUMBER),
	FIELD("round_trip_ms", round_trip_ms, NUMBER),
	FIELD("recovering", recovering, WIRE_FLAG),
	FIELD("park_ms", park_ms, WIRE_NUMBER, .limit = LIMIT_LEASE_MAX_MS),
	FIELD("seen", seen, NUMBER),
	FIELD("first_op", first_op, NUMBER),
	FIELD("ops", ops, LIST(op_shape, op_count, LIMIT_BATCH)),
};
const struct wire_shape wire_request_shape = SHAPE(request_fields, NULL);
#undef MESSAGE

#define MESSAGE struct event
static const struct wire_field event_fields[] = {
	FIELD("event", kind, CHOICE(event_kinds), .required = true),
	FIELD("after", after, NUMBER),
	FIELD("call", call, NUMBER),
	FIELD("key", key, WIRE_KEY),
	FIELD("stale", stale, WIRE_FLAG),
	FIELD("permit", permit, WIRE_FLAG),
	FIELD("delegation", delegation, CHOICE(modes)),
	FIELD("class", lock.class, CHOICE(classes)),
	FIELD("mode", lock.mode, CHOICE(modes)),
	FIELD("start", lock.range.first, OFFSET),
	FIELD("end", lock.range.last, OFFSET),
	FIELD("onehost", lock.onehost, WIRE_FLAG),
	FIELD("own", own, WIRE_FLAG),
	FIELD("pid", pid, WIRE_PID),
	FIELD("slots", slots, WIRE_ID),
	FIELD("epoch", epoch, NUMBER),
	FIELD("blind", blind, WIRE_FLAG),
	FIELD("session", edge.session, WIRE_ID),
	FIELD("owner", edge.owner, WIRE_ID),
	FIELD("stamp", edge.stamp, WIRE_ID),
	FIELD("blocker_session", edge.blocker_session, WIRE_ID),
	FIELD("blocker_owner", edge.blocker_owner, WIRE_ID),
	FIELD("question", question, NUMBER),
	FIELD("change", change.kind, CHOICE(change_kinds)),
	FIELD("origin", change.origin, WIRE_ID),
	FIELD("serial", change.serial, NUMBER),
	FIELD("age_ms", change.age_ms, NUMBER),
	FIELD("host", host, LABEL),
	FIELD("path", path, LABEL),
};
static const struct wire_shape event_shape = SHAPE(event_fields, finish_event);
#undef MESSAGE

#define MESSAGE struct member
static const struct wire_field member_fields[] = {
	FIELD("server", server, WIRE_ID),
	FIELD("address", address, LABEL),
};
static const struct wire_shape member_shape = SHAPE(member_fields, finish_member);
#undef MESSAGE

#define MESSAGE struct witness
static const struct wire_field witness_fields[] = {
	FIELD("host", host, LABEL),
	FIELD("mountpoint", mountpoint, LABEL),
	FIELD("volume", volume, LABEL),
	FIELD("path_keys", path_keys, WIRE_FLAG),
	FIELD("marker_state", marker.state, CHOICE(marker_states)),
	FIELD("inode", marker.inode, WIRE_ID),
};
static const struct wire_shape witness_shape = SHAPE(witness_fields, finish_witness);
#undef MESSAGE

#define MESSAGE struct reply
static const struct wire_field reply_fields[] = {
	FIELD("version", service, WIRE_PROTOCOL, .required = true),
	FIELD("status", status, CHOICE(statuses), .required = true),
	FIELD("reason", reason, WIRE_LABEL, .limit = LIMIT_REASON_BYTES),
	FIELD("service", service, WIRE_ID),
	FIELD("server", server, WIRE_ID),
	FIELD("epoch", epoch, NUMBER),
	FIELD("lease_ms", lease_ms, WIRE_NUMBER, .limit = LIMIT_LEASE_MAX_MS),
	FIELD("features", features, NUMBER),
	FIELD("slots", slots, WIRE_ID),
	FIELD("clock", clock, NUMBER), /* ends the head; see wire_head.h */
	FIELD("members", members, LIST(member_shape, member_count, LIMIT_MEMBERS)),
	FIELD("recovering", recovering, WIRE_FLAG),
	FIELD("applied", applied, NUMBER),
	FIELD("first_event", first_event, NUMBER),
	FIELD("events", events, LIST(event_shape, event_count, LIMIT_BATCH)),
	FIELD("roll_call", roll_call, NUMBER),
	FIELD("unanswered", unanswered, NUMBER),
	FIELD("witnesses", witnesses, LIST(witness_shape, witness_count, LIMIT_WITNESSES)),
	FIELD("numbering", numbering, WIRE_ID),
};
const struct wire_shape wire_reply_shape = SHAPE(reply_fields, finish_reply);
#undef MESSAGE

const char *wire_label(const char *text, size_t limit)
{
	size_t plain = 0;
	while (text[plain] >= ' ' && text[plain] <= '~')
		plain++;
	if (!text[plain] && plain <= limit)
		return text;
	return text_printable(wire_arena_take(limit + 1), limit + 1, text);
}
