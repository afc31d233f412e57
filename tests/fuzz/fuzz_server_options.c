/* latchd's command line. Each input is tried as one argument to a line, and as the text of /etc/default/latchd. */
#include "core/bounds.h"
#include "server/options.h"
#include "support/defaults.h"
#include "tests/fuzz/fuzz.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MOST_ARGUMENTS = 64 };

static void check_arguments(int count, char **arguments)
{
	char error[ERROR_BYTES] = "";
	struct server_options options;
	int r = server_options_parse(count, arguments, &options, error);
	if (r < 0) {
		REQUIRE(r == -EINVAL && error[0]);
		return;
	}
	REQUIRE(options.store.lease_ms >= LIMIT_LEASE_MIN_MS && options.store.lease_ms <= LIMIT_LEASE_MAX_MS);
	REQUIRE(options.listen && options.max_connections && !options.tls_certificate_file == !options.tls_key_file);
	REQUIRE(options.store.state_directory || options.store.etcd.urls);
}

static void try_as_lines(const uint8_t *data, size_t size)
{
	char name[] = "latchd", *arguments[MOST_ARGUMENTS + 1] = { name };
	char *text = fuzz_string(data, size), *rest = text;
	int count = 1;
	while (rest && count < MOST_ARGUMENTS)
		arguments[count++] = strsep(&rest, "\n");
	check_arguments(count, arguments);
	free(text);
}

static void try_as_defaults_file(const uint8_t *data, size_t size)
{
	static struct defaults defaults;
	char path[32], error[ERROR_BYTES] = "";
	int fd = memfd_create("defaults", MFD_CLOEXEC);
	REQUIRE(fd >= 0 && write(fd, data, size) == (ssize_t)size);
	(void)snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
	int r = defaults_read(path, &defaults, error);
	close(fd);
	if (r < 0) {
		REQUIRE(error[0]);
		return;
	}
	REQUIRE(defaults.count >= 1 && defaults.count <= DEFAULTS_MAX_WORDS && !defaults.words[defaults.count]);
	for (int i = 1; i < defaults.count; i++)
		REQUIRE(defaults.words[i] + strlen(defaults.words[i]) <= defaults.text + size);
	check_arguments(defaults.count, defaults.words);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	try_as_lines(data, size);
	try_as_defaults_file(data, size);
	return 0;
}
