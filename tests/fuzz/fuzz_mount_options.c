/* The text after -o. Server addresses are only parsed, never contacted. */
#include "fs/cli/options.h"
#include "lockclient/http/transport.h"
#include "tests/fuzz/fuzz.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* However a backing is named, the name must not add an option such as suid. */
static void check_kernel_options(const struct options *options, const char *source)
{
	char *plain = options_for_kernel(options, "source"), *text = options_for_kernel(options, source);
	REQUIRE(plain && text);
	const char *end = strstr(text, "fsname=");
	while (*end != ',')
		end += *end == '\\' ? 2 : 1;
	REQUIRE(strcmp(end, strchr(strstr(plain, "fsname="), ',')) == 0);
	free(plain);
	free(text);
}

static void check(const struct options *options)
{
	REQUIRE(options->local == !options->server_count && options->server_count <= LIMIT_MEMBERS);
	REQUIRE(0 < options->backoff_min_ms && options->backoff_min_ms <= options->backoff_max_ms);
	REQUIRE(options->timeout_ms > 0 && options->maxwait_ms >= 0 && options->onlost <= ONLOST_KILL);
	for (size_t i = 0; i < options->server_count; i++) {
		char error[ERROR_BYTES] = "";
		REQUIRE(transport_check_address(options->servers[i], error) == 0 || error[0]);
		REQUIRE(fuzz_is_printable(error));
	}
}

/* The same text, as the daemon gets it in a remount. */
static void check_remount(const uint8_t *data, size_t size)
{
	char error[ERROR_BYTES] = "", first[] = "server=a";
	char *text = fuzz_string(data, size), *shown = fuzz_string(data, size / 2);
	struct options present, changed;
	REQUIRE(options_parse(first, false, &present, error) == 0);
	int r = options_change(&present, shown, text, false, &changed, error);
	REQUIRE(r == 0 || (r == -EINVAL && error[0]));
	if (r == 0)
		check(&changed);
	free(shown);
	free(text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	for (int sloppy = 0; sloppy < 2; sloppy++) {
		char error[ERROR_BYTES] = "", *text = fuzz_string(data, size), *source = fuzz_string(data, size);
		struct options options;
		int r = options_parse(text, sloppy, &options, error);
		REQUIRE(r == 0 || (r == -EINVAL && error[0]));
		if (r == 0 && !options.remount) {
			check(&options);
			check_kernel_options(&options, source);
		}
		free(source);
		free(text);
	}
	check_remount(data, size);
	return 0;
}
