#include "core/bounds.h"
#include "core/wire.h"
#include "tests/unit/allocation.h"
#include "tests/unit/unit.h"

#include <errno.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REQUEST(fields) "{\"version\":1," fields "}"
#define OP(fields) REQUEST("\"ops\":[{" fields "}]")
#define EVENT(fields) REQUEST("\"status\":\"retry\",\"events\":[{" fields "}]")
#define TOKEN(op, mode)                                                                                                \
	"\"op\":\"" op "\",\"key\":\"k\",\"class\":\"token\",\"mode\":\"" mode "\",\"end\":9223372036854775807"
#define COHERENT ",\"onehost\":true,\"coherent\":true"

/* Static, so that the padding is zero and they can be compared as bytes. */
static const struct op full_op = {
	.kind = OP_ASSERT,
	.key = "v:path:/a",
	.lock = {
		.owner = UINT64_MAX,
		.range = { 3, INT64_MAX },
		.class = CLASS_FCNTL,
		.mode = MODE_WRITE,
		.onehost = true,
		.coherent = true,
		.incarnation = 15,
	},
	.label = { 4, "caf\xc3\xa9", "/a \"b\"\\x0a", "ren\xc3\xa9", "job --now" },
	.call = 5,
	.wait = WAIT_POLL,
	.waited_ms = 6,
	.stamp = 7,
	.delegate = true,
	.first = true,
	.last = true,
	.closing = true,
	.going = true,
	.delegation = MODE_READ,
	.slots = 8,
	.epoch = 9,
	.question = 10,
	.marker = { MARKER_IS_CHANGED, 11 },
	.change = { CHANGE_NAME, 12, 13, 14 },
};
static const struct request full_request = {
	1,	  2,  3,  { 4, [15] = 5 },
	6,	  7,  8,  { "host", "/mnt", "v", 9, 15, true, 17 },
	10,	  11, 12, 1,
	&full_op, 13, 14, true,
	true,	  16,
};
static const struct event full_event = {
	EVENT_CONFLICT,
	1,
	2,
	"k",
	true,
	true,
	MODE_WRITE,
	{ .range = { 3, 4 }, .class = CLASS_TREE, .mode = MODE_READ, .onehost = true },
	true,
	5,
	6,
	7,
	true,
	{ 8, 9, 10, 11, 12 },
	13,
	{ CHANGE_FILE, 14, 15, 16 },
	"host",
	"/path",
};
static const struct member members[] = { { 1, "a:1" }, { 2, "" } };
static const struct witness full_witness = { "host", "/mnt", "v", true, { MARKER_IS_GONE, 1 } };
static const struct reply full_reply = { STATUS_LOST, "why", 1,		  2, 3,	   4000, 5,  2, members,       6, 7,
					 8,	      1,     &full_event, 9, true, 10,	 11, 1, &full_witness, 12 };

static char error[WIRE_ERROR_BYTES];

static struct request *there_and_back(const struct request *request)
{
	size_t length;
	struct request *decoded;
	char *text = wire_encode_request(request, &length);
	assert_non_null(text);
	assert_int_equal(wire_decode_request(text, length, &decoded, error), 0);
	free(text);
	return decoded;
}

/* Compares the strings, and then makes the pointers equal too. */
static void match(const char **decoded, const char *original)
{
	assert_string_equal(*decoded, original);
	*decoded = original;
}

static void every_request_field_survives(void **state)
{
	struct request *request = there_and_back(&full_request);
	struct op *op = (struct op *)request->ops;
	match(&op->key, full_op.key);
	match(&op->label.command, full_op.label.command);
	match(&op->label.path, full_op.label.path);
	assert_memory_equal(op, &full_op, sizeof *op);
	match(&request->introduction.host, full_request.introduction.host);
	match(&request->introduction.mountpoint, full_request.introduction.mountpoint);
	match(&request->introduction.volume, full_request.introduction.volume);
	request->ops = &full_op;
	assert_memory_equal(request, &full_request, sizeof *request);
	wire_free_request(request);
}

static void every_reply_field_survives(void **state)
{
	size_t length;
	struct reply *reply;
	char *text = wire_encode_reply(&full_reply, &length);
	assert_int_equal(wire_decode_reply(text, length, &reply, error), 0);
	free(text);
	struct event *event = (struct event *)reply->events;
	match(&event->key, full_event.key);
	match(&event->host, full_event.host);
	match(&event->path, full_event.path);
	assert_memory_equal(reply->events, &full_event, sizeof full_event);
	for (size_t i = 0; i < 2; i++)
		match(&((struct member *)reply->members)[i].address, members[i].address);
	assert_memory_equal(reply->members, members, sizeof members);
	match(&reply->reason, full_reply.reason);
	struct witness *witness = (struct witness *)reply->witnesses;
	match(&witness->host, full_witness.host);
	match(&witness->mountpoint, full_witness.mountpoint);
	match(&witness->volume, full_witness.volume);
	assert_memory_equal(witness, &full_witness, sizeof *witness);
	reply->witnesses = &full_witness;
	reply->members = members;
	reply->events = &full_event;
	assert_memory_equal(reply, &full_reply, sizeof *reply);
	wire_free_reply(reply);
}

static void defaults_are_left_out(void **state)
{
	size_t length;
	struct op op = { .kind = OP_LOCK, .key = "k", .lock.mode = MODE_READ };
	char *text = wire_encode_request(&(struct request){ .session = 0xab, .op_count = 1, .ops = &op }, &length);
	assert_string_equal(text, REQUEST("\"session\":\"00000000000000ab\","
					  "\"ops\":[{\"op\":\"lock\",\"key\":\"k\",\"mode\":\"read\"}]"));
	assert_int_equal(length, strlen(text));
	free(text);
}

static void labels_become_printable_both_ways(void **state)
{
	char long_name[2 * LIMIT_LABEL_BYTES] = { 0 };
	memset(long_name, 'x', sizeof long_name - 1);
	struct introduction introduction = { .host = "a\xff", .mountpoint = long_name };
	struct request *request = there_and_back(&(struct request){ .introduction = introduction });
	assert_string_equal(request->introduction.host, "a\\xff");
	assert_int_equal(strlen(request->introduction.mountpoint), LIMIT_LABEL_BYTES);
	wire_free_request(request);

	const char *text = REQUEST("\"host\":\"a\\n\\u001b[2J\",\"later\":[[[[[[{\"a\":1.5}]]]]]]");
	assert_int_equal(wire_decode_request(text, strlen(text), &request, error), 0);
	assert_string_equal(request->introduction.host, "a\\x0a\\x1b[2J");
	wire_free_request(request);
}

static void assert_cause(int result, const char *text, const char *cause)
{
	if (result != -EBADMSG || !strstr(error, cause))
		fail_msg("%.100s gave %d \"%s\", not \"%s\"", text, result, error, cause);
}

static void assert_refused(const char *text, const char *cause)
{
	struct request *request;
	assert_cause(wire_decode_request(text, strlen(text), &request, error), text, cause);
}

static void bad_requests_name_their_fault(void **state)
{
	static const char *const cases[][2] = {
		{ "", "empty" },
		{ "<html>", "not JSON" },
		{ "{\"version\":1", "not JSON" },
		{ "{\"version\":1}x", "not JSON" },
		{ "[]", "not a JSON object" },
		{ "{}", "\"version\" is missing" },
		{ "{\"serial\":true,\"version\":2}", "version 2 is not supported" },
		{ REQUEST("\"session\":12"), "16 hex digits" },
		{ REQUEST("\"session\":\"000000000000000g\""), "16 hex digits" },
		{ REQUEST("\"proof\":\"00\""), "32 hex digits" },
		{ REQUEST("\"serial\":-1"), "\"serial\" must be a whole number" },
		{ REQUEST("\"serial\":1.5"), "\"serial\" must be a whole number" },
		{ REQUEST("\"first_op\":9223372036854775807"), "\"first_op\" must be a whole number" },
		{ OP("\"op\":\"waits\",\"first\":1"), "true or false" },
		{ REQUEST("\"host\":null"), "\"host\" must be a string" },
		{ REQUEST("\"host\":\"a\\u0000\""), "not JSON" },
		{ REQUEST("\"later\":[[[[[[[[]]]]]]]]"), "nested more than 8" },
		{ REQUEST("\"ops\":{}"), "must be a list" },
		{ REQUEST("\"ops\":[{\"op\":\"waits\"},7]"), "ops[1]: not a JSON object" },
		{ OP(""), "\"op\" is missing" },
		{ OP("\"op\":\"steal\\n\""), "unknown op \"steal\\x0a\"" },
		{ OP("\"op\":\"cancel\""), "\"call\" is missing" },
		{ OP("\"op\":\"unlock\""), "\"key\" is missing" },
		{ OP("\"op\":\"unlock\",\"key\":\"\""), "1 to" },
		{ OP("\"op\":\"unlock\",\"key\":\"caf\xc3\xa9\""), "printable ASCII" },
		{ OP("\"op\":\"unlock\",\"key\":\"k\",\"start\":2,\"end\":1"), "past" },
		{ OP("\"op\":\"lock\",\"key\":\"k\""), "read or write" },
		{ OP("\"op\":\"lock\",\"key\":\"k\",\"mode\":\"read\",\"class\":\"flock\""), "part of a file" },
		{ OP("\"op\":\"write_back\""), "\"key\" is missing" },
		{ OP("\"op\":\"lock\",\"key\":\"k\",\"mode\":\"read\",\"coherent\":true"), "needs \"onehost\"" },
		{ OP(TOKEN("lock", "read") COHERENT ",\"wait\":\"wake\""), "coherent write lock" },
		{ OP(TOKEN("assert", "write") ",\"onehost\":true"), "coherent write lock" },
		{ OP(TOKEN("assert", "write") COHERENT ",\"start\":1"), "part of a file" },
		{ OP(TOKEN("lock", "write") COHERENT), "must be waited for" },
		{ OP(TOKEN("lock", "write") COHERENT ",\"wait\":\"poll\""), "must be waited for" },
		{ OP(TOKEN("query", "write") COHERENT), "cannot be queried" },
		{ OP(TOKEN("downgrade", "none")), "or downgraded" },
		{ OP("\"op\":\"waits\",\"pid\":2147483648"), "\"pid\"" },
		{ OP("\"op\":\"waits\",\"later\":[[[[[[]]]]]]"), "nested more than 8" },
	};
	for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
		assert_refused(cases[i][0], cases[i][1]);
}

static void bad_replies_name_their_fault(void **state)
{
	static const char *const cases[][2] = {
		{ "{\"version\":1}", "\"status\" is missing" },
		{ REQUEST("\"status\":\"ok\",\"lease_ms\":1000"), "\"server\" is missing" },
		{ REQUEST("\"status\":\"ok\",\"server\":\"0000000000000001\""), "too short" },
		{ REQUEST("\"status\":\"retry\",\"lease_ms\":3600001"), "\"lease_ms\"" },
		{ REQUEST("\"status\":\"retry\",\"members\":[{}]"), "members[0]: \"server\" is missing" },
		{ EVENT("\"call\":1,\"key\":\"k\""), "\"event\" is missing" },
		{ EVENT("\"event\":\"granted\",\"key\":\"k\""), "\"call\" is missing" },
		{ EVENT("\"event\":\"granted\",\"call\":1"), "\"key\" is missing" },
		{ EVENT("\"event\":\"conflict\",\"call\":1"), "read or write" },
		{ EVENT("\"event\":\"token_recall\""), "\"key\" is missing" },
		{ EVENT("\"event\":\"unordered\",\"host\":\"h\""), "\"key\" is missing" },
		{ EVENT("\"event\":\"unordered\",\"key\":\"k\",\"path\":1"), "\"path\" must be a string" },
	};
	struct reply *reply;
	for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
		assert_cause(wire_decode_reply(cases[i][0], strlen(cases[i][0]), &reply, error), cases[i][0],
			     cases[i][1]);
}

static void assert_repetition_refused(const char *head, const char *piece, size_t count, const char *tail,
				      const char *cause)
{
	char *text = malloc(strlen(head) + count * strlen(piece) + strlen(tail) + 1);
	assert_non_null(text);
	char *end = stpcpy(text, head);
	while (count--)
		end = stpcpy(end, piece);
	stpcpy(end, tail);
	assert_refused(text, cause);
	free(text);
}

static void limits_hold(void **state)
{
	assert_repetition_refused("{\"version\":1}", " ", LIMIT_BODY_BYTES, "", "the body is over");
	assert_repetition_refused("", "[", 100000, "", "nested more than 8");
	assert_repetition_refused("[", "{},", LIMIT_BODY_BYTES / 4, "{}]", "too many JSON values");
	assert_repetition_refused("{\"ops\":[", "{},", LIMIT_BATCH, "{}]}", "at most 1024 items");
	assert_repetition_refused("{\"host\":\"", "h", LIMIT_LABEL_BYTES + 1, "\"}", "at most 255 bytes");
	assert_repetition_refused("{\"ops\":[{\"key\":\"", "k", LIMIT_KEY_BYTES + 1, "\"}]}", "1 to 12352 bytes");
}

static void the_fullest_batch_fits(void **state)
{
	static struct op ops[LIMIT_BATCH];
	static char quotes[LIMIT_BATCH_TEXT / LIMIT_BATCH];
	memset(quotes, '"', sizeof quotes - 1);
	for (size_t i = 0; i < LIMIT_BATCH; i++) {
		ops[i] = full_op;
		/* An op has either a lock or one of these, which are shorter. */
		ops[i].change = (struct change){ 0 };
		ops[i].marker = (struct marker_look){ 0 };
		ops[i].key = quotes;
		ops[i].call = ops[i].epoch = ops[i].waited_ms = INT64_C(1) << 53;
		ops[i].lock.range.first = INT64_MAX;
	}
	struct request *request = there_and_back(&(struct request){ .op_count = LIMIT_BATCH, .ops = ops });
	assert_int_equal(request->op_count, LIMIT_BATCH);
	assert_string_equal(request->ops[LIMIT_BATCH - 1].key, quotes);
	wire_free_request(request);
}

static void each_allocation_may_fail(void **state)
{
	struct op ops[100];
	for (size_t i = 0; i < 100; i++)
		ops[i] = full_op;
	long live = allocations.live, count = 0;
	do {
		allocations_fail_after(count++, false);
		size_t length;
		struct request *request = NULL;
		char *text = wire_encode_request(&(struct request){ .op_count = 100, .ops = ops }, &length);
		int r = text ? wire_decode_request(text, length, &request, error) : -ENOMEM;
		assert_int_equal(r, allocations.failed ? -ENOMEM : 0);
		wire_free_request(request);
		free(text);
		assert_int_equal(allocations.live, live);
	} while (allocations.failed);
	allocations_succeed();
	assert_true(count > 4);
}

static void other_users_of_jansson_keep_their_values(void **state)
{
	json_t *value = json_pack("{s:s}", "a", "b");
	wire_free_request(there_and_back(&full_request));
	char *text = json_dumps(value, JSON_COMPACT);
	assert_string_equal(text, "{\"a\":\"b\"}");
	free(text);
	json_decref(value);
}

static void assert_reply_text(const struct reply *reply, const char *expected)
{
	size_t length;
	char *text = wire_encode_reply(reply, &length);
	assert_string_equal(text, expected);
	free(text);
}

static void a_head_is_written_anew_when_it_changes(void **state)
{
	char reason[] = "a";
	struct reply reply = { .status = STATUS_OK, .epoch = 1 };
	assert_reply_text(&reply, "{\"version\":1,\"status\":\"ok\",\"epoch\":1}");
	reply.clock = 5;
	assert_reply_text(&reply, "{\"version\":1,\"status\":\"ok\",\"epoch\":1,\"clock\":5}");
	reply.slots = 1;
	assert_reply_text(&reply,
			  "{\"version\":1,\"status\":\"ok\",\"epoch\":1,\"slots\":\"0000000000000001\",\"clock\":5}");
	reply.epoch = reply.slots = 0;
	assert_reply_text(&reply, "{\"version\":1,\"status\":\"ok\",\"clock\":5}");
	reply.status = STATUS_LOST;
	assert_reply_text(&reply, "{\"version\":1,\"status\":\"lost\",\"clock\":5}");
	reply.reason = reason;
	assert_reply_text(&reply, "{\"version\":1,\"status\":\"lost\",\"reason\":\"a\",\"clock\":5}");
	reason[0] = 'b';
	assert_reply_text(&reply, "{\"version\":1,\"status\":\"lost\",\"reason\":\"b\",\"clock\":5}");
}

static void a_remembered_head_changes_no_result(void **state)
{
	static const struct {
		const char *text;
		uint64_t epoch, serial, seen;
		const char *host;
	} cases[] = {
		{ "{\"version\":1,\"epoch\":1,\"serial\":2,\"seen\":3}", 1, 2, 3, NULL },
		{ "{\"version\":1,\"epoch\":1,\"serial\":4}", 1, 4, 0, NULL },
		{ "{\"version\":1,\"epoch\":2,\"serial\":4}", 2, 4, 0, NULL },
		{ "{\"version\":1,\"epoch\":2,\"serial\":4,\"epoch\":5}", 5, 4, 0, NULL },
		{ "{\"version\":1,\"epoch\":2,\"serial\":4}", 2, 4, 0, NULL },
		{ "{\"version\":1,\"later\":{\"epoch\":2,\"serial\":4}}", 0, 0, 0, NULL },
		{ "{\"version\":1,\"host\":\"h\",\"serial\":4}", 0, 4, 0, "h" },
		{ "{\"version\":1,\"host\":\"h\",\"serial\":5}", 0, 5, 0, "h" },
	};
	for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
		struct request *request;
		assert_int_equal(wire_decode_request(cases[i].text, strlen(cases[i].text), &request, error), 0);
		assert_int_equal(request->epoch, cases[i].epoch);
		assert_int_equal(request->serial, cases[i].serial);
		assert_int_equal(request->seen, cases[i].seen);
		if (cases[i].host)
			assert_string_equal(request->introduction.host, cases[i].host);
		wire_free_request(request);
	}
	assert_refused("{,\"serial\":1,\"version\":1}", "not JSON");
	assert_refused("{\"version\":1,\"serial\":1,}", "at byte 25");
	assert_refused("{\"version\":1,\"serial\":1,\"version\":2}", "version 2");
}

static void a_session_is_the_hash_of_its_proof(void **state)
{
	/* The start of: printf 0123456789abcdef | b2sum -l 128 */
	assert_int_equal(wire_session_of((const uint8_t *)"0123456789abcdef"), UINT64_C(0xb01084209f8271f6));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_request_field_survives),
		cmocka_unit_test(every_reply_field_survives),
		cmocka_unit_test(defaults_are_left_out),
		cmocka_unit_test(labels_become_printable_both_ways),
		cmocka_unit_test(bad_requests_name_their_fault),
		cmocka_unit_test(bad_replies_name_their_fault),
		cmocka_unit_test(limits_hold),
		cmocka_unit_test(the_fullest_batch_fits),
		cmocka_unit_test(each_allocation_may_fail),
		cmocka_unit_test(other_users_of_jansson_keep_their_values),
		cmocka_unit_test(a_head_is_written_anew_when_it_changes),
		cmocka_unit_test(a_remembered_head_changes_no_result),
		cmocka_unit_test(a_session_is_the_hash_of_its_proof),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
