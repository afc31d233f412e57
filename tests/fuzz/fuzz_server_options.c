/* latchd's command line, one argument to a line. */
#include "core/bounds.h"
#include "server/options.h"
#include "tests/fuzz/fuzz.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_ARGUMENTS = 64 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char name[] = "latchd", error[ERROR_BYTES] = "", *arguments[MOST_ARGUMENTS + 1] = { name };
	char *text = fuzz_string(data, size), *rest = text;
	int count = 1;
	while (rest && count < MOST_ARGUMENTS)
		arguments[count++] = strsep(&rest, "\n");
	struct server_options options;
	int r = server_options_parse(count, arguments, &options, error);
	if (r < 0) {
		REQUIRE(r == -EINVAL && error[0]);
	} else {
		REQUIRE(options.store.lease_ms >= LIMIT_LEASE_MIN_MS && options.store.lease_ms <= LIMIT_LEASE_MAX_MS);
		REQUIRE(options.listen && options.max_connections &&
			!options.tls_certificate_file == !options.tls_key_file);
		REQUIRE(options.store.state_directory || options.store.etcd.urls);
	}
	free(text);
	return 0;
}
