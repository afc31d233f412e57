/* A request's body, as latchd reads it. */
#include "core/bounds.h"
#include "core/wire.h"
#include "tests/fuzz/fuzz.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static void check_op(const struct op *op)
{
	REQUIRE(0 <= op->lock.range.first && op->lock.range.first <= op->lock.range.last);
	REQUIRE(op->kind <= OP_DESCRIBED && op->lock.mode <= MODE_WRITE && op->lock.class <= CLASS_TOKEN);
	REQUIRE(fuzz_is_printable(op->key) && fuzz_is_printable(op->label.command) &&
		fuzz_is_printable(op->label.path));
	if (op->kind == OP_LOCK || op->kind == OP_QUERY)
		REQUIRE(op->key && op->lock.mode != MODE_NONE);
	if (op->kind == OP_LOCK && op->lock.class == CLASS_TOKEN)
		REQUIRE(op->lock.mode == MODE_WRITE && op->lock.coherent && op->lock.onehost && op->wait == WAIT_WAKE);
	REQUIRE((op->kind != OP_WRITE_BACK && op->kind != OP_LABEL) || op->key);
	REQUIRE(fuzz_is_printable(op->label.user) && fuzz_is_printable(op->label.command_line));
}

static void check_round_trip(const struct request *request)
{
	char error[WIRE_ERROR_BYTES];
	size_t length;
	struct request *again;
	char *text = wire_encode_request(request, &length);
	REQUIRE(text && wire_decode_request(text, length, &again, error) == 0);
	char *second = wire_encode_request(again, &length);
	REQUIRE(second && strcmp(text, second) == 0);
	wire_free_request(again);
	free(second);
	free(text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char error[WIRE_ERROR_BYTES] = "";
	struct request *request;
	int r = wire_decode_request((const char *)data, size, &request, error);
	if (r < 0) {
		REQUIRE(r == -EBADMSG && error[0] && fuzz_is_printable(error));
		return 0;
	}
	REQUIRE(request->op_count <= LIMIT_BATCH);
	REQUIRE(fuzz_is_printable(request->introduction.host) && fuzz_is_printable(request->introduction.mountpoint));
	for (size_t i = 0; i < request->op_count; i++)
		check_op(&request->ops[i]);
	check_round_trip(request);
	wire_free_request(request);
	return 0;
}
