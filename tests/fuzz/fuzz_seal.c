/* The header that seals a request or a reply. Only the true seal may pass. */
#include "support/keyfile.h"
#include "support/keyring.h"
#include "tests/fuzz/fuzz.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static struct keyring *open_keys(void)
{
	char path[] = "/tmp/latchfs-fuzz.XXXXXX", line[KEY_LINE_BYTES], error[ERROR_BYTES];
	struct keyring *keys;
	int fd = mkstemp(path);
	keyfile_format((unsigned char[KEY_SECRET_BYTES]){ 0 }, line);
	REQUIRE(fd >= 0 && dprintf(fd, "%s", line) > 0 && keyring_open(path, &keys, error) == 0);
	close(fd);
	unlink(path);
	return keys;
}

/* The input is laid over a true seal, bit by bit, so that near misses are tried. */
static bool disturb(char seal[SEAL_BYTES], const uint8_t *data, size_t size)
{
	char original[SEAL_BYTES];
	strcpy(original, seal);
	for (size_t i = 0; i < size && i < SEAL_BYTES - 1; i++)
		seal[i] = (char)(seal[i] ^ data[i] ^ '=');
	return strcmp(original, seal) != 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static struct keyring *keys;
	if (!keys)
		keys = open_keys();
	struct seal_context sent, received;
	char request[SEAL_BYTES] = "", reply[SEAL_BYTES] = "", *text = fuzz_string(data, size);
	const char *body = (const char *)data;
	seal_request(keys, "/path", body, size, &sent, request);
	seal_reply(&sent, 200, body, size, reply);
	REQUIRE(!seal_check_request(keys, "/path", body, size, text, &received));
	REQUIRE(!seal_check_reply(&sent, 200, body, size, text));
	bool disturbed = disturb(request, data, size);
	REQUIRE(seal_check_request(keys, "/path", body, size, request, &received) == !disturbed);
	disturbed = disturb(reply, data, size);
	REQUIRE(seal_check_reply(&sent, 200, body, size, reply) == !disturbed);
	free(text);
	return 0;
}
