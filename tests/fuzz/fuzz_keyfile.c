/* A key file. No error may quote any part of a key. */
#include "support/keyfile.h"
#include "tests/fuzz/fuzz.h"

#include <errno.h>
#include <string.h>

static void check_error(const char *error)
{
	REQUIRE(error[0] && fuzz_is_printable(error));
	for (; *error; error++)
		REQUIRE(strspn(error, "0123456789abcdefABCDEF") < KEY_ID_DIGITS);
}

static void check_round_trip(const struct shared_key *key)
{
	char line[KEY_LINE_BYTES], error[ERROR_BYTES];
	struct key_list again;
	keyfile_format(key->secret, line);
	REQUIRE(keyfile_parse(line, strlen(line), &again, error) == 0 && again.count == 1);
	REQUIRE(memcmp(&again.keys[0], key, sizeof *key) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char error[ERROR_BYTES] = "";
	struct key_list list;
	int r = keyfile_parse((const char *)data, size, &list, error);
	if (r < 0) {
		REQUIRE(r == -EINVAL);
		check_error(error);
		return 0;
	}
	REQUIRE(list.count >= 1 && list.count <= KEYFILE_MAX_KEYS);
	for (size_t i = 0; i < list.count; i++)
		check_round_trip(&list.keys[i]);
	return 0;
}
