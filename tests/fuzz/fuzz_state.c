/* latchd's state file: the input as a whole file, and then as the body under a checksum that is right. */
#include "server/store/directory/state_file.h"
#include "tests/fuzz/fuzz.h"

#include <errno.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CHECKSUM_BYTES = 16, HEADER_ROOM = 64 };

static void check_round_trip(const struct saved_state *state)
{
	char error[ERROR_BYTES];
	size_t length;
	struct saved_state again;
	char *text = state_format(state, &length);
	REQUIRE(text && state_parse(text, length, &again, error) == 0);
	REQUIRE(again.service == state->service && again.epoch == state->epoch && again.lease_ms == state->lease_ms);
	REQUIRE(again.blind == state->blind && again.entry_count == state->entry_count);
	for (size_t i = 0; i < state->entry_count; i++)
		REQUIRE(again.entries[i].session == state->entries[i].session &&
			again.entries[i].state == state->entries[i].state);
	state_clear(&again);
	free(text);
}

static void parse(const char *text, size_t length, bool checksum_is_right)
{
	char error[ERROR_BYTES] = "";
	struct saved_state state;
	int r = state_parse(text, length, &state, error);
	if (r < 0) {
		REQUIRE((r == -EBADMSG || r == -EPROTONOSUPPORT) && error[0] && fuzz_is_printable(error));
		REQUIRE(!checksum_is_right || !strstr(error, "checksum"));
		return;
	}
	REQUIRE(state.service && state.epoch);
	check_round_trip(&state);
	state_clear(&state);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	parse((const char *)data, size, false);
	unsigned char checksum[CHECKSUM_BYTES];
	char hex[2 * CHECKSUM_BYTES + 1], *file = malloc(HEADER_ROOM + size);
	REQUIRE(file);
	crypto_generichash(checksum, sizeof checksum, data, size, NULL, 0);
	int header = sprintf(file, "latchfs-state 1 %s\n", sodium_bin2hex(hex, sizeof hex, checksum, sizeof checksum));
	memcpy(file + header, data, size);
	parse(file, header + size, true);
	free(file);
	return 0;
}
