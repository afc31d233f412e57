/* A reply's body, as a mount reads it. */
#include "core/bounds.h"
#include "core/wire.h"
#include "tests/fuzz/fuzz.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static void check_fields(const struct reply *reply)
{
	REQUIRE(reply->status <= STATUS_REFUSED && fuzz_is_printable(reply->reason));
	REQUIRE(reply->status == STATUS_OK ? reply->server && reply->lease_ms >= LIMIT_LEASE_MIN_MS : !!reply->reason);
	REQUIRE(reply->member_count <= LIMIT_MEMBERS && reply->event_count <= LIMIT_BATCH);
	for (size_t i = 0; i < reply->member_count; i++)
		REQUIRE(reply->members[i].address && fuzz_is_printable(reply->members[i].address));
	REQUIRE(reply->witness_count <= LIMIT_WITNESSES);
	for (size_t i = 0; i < reply->witness_count; i++) {
		const struct witness *witness = &reply->witnesses[i];
		REQUIRE(witness->host && witness->mountpoint && witness->volume);
		REQUIRE(fuzz_is_printable(witness->host) && witness->marker.state <= MARKER_IS_CHANGED);
	}
	for (size_t i = 0; i < reply->event_count; i++) {
		const struct event *event = &reply->events[i];
		REQUIRE(event->kind <= EVENT_DESCRIBE && event->lock.range.first <= event->lock.range.last);
		REQUIRE(event->kind != EVENT_GRANTED || (event->call && event->key));
		REQUIRE((event->kind != EVENT_TOKEN_RECALL && event->kind != EVENT_UNORDERED) || event->key);
		REQUIRE(fuzz_is_printable(event->host) && fuzz_is_printable(event->path));
	}
}

static void check_round_trip(const struct reply *reply)
{
	char error[WIRE_ERROR_BYTES];
	size_t length;
	struct reply *again;
	char *text = wire_encode_reply(reply, &length);
	REQUIRE(text && wire_decode_reply(text, length, &again, error) == 0);
	char *second = wire_encode_reply(again, &length);
	REQUIRE(second && strcmp(text, second) == 0);
	wire_free_reply(again);
	free(second);
	free(text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char error[WIRE_ERROR_BYTES] = "";
	struct reply *reply;
	int r = wire_decode_reply((const char *)data, size, &reply, error);
	if (r < 0) {
		REQUIRE(r == -EBADMSG && error[0] && fuzz_is_printable(error));
		return 0;
	}
	check_fields(reply);
	check_round_trip(reply);
	wire_free_reply(reply);
	return 0;
}
