#include "server/check.h"
#include "server/daemon.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int serve(const struct server_options *options)
{
	log_set_level(options->log_level);
	int r = log_start(options->syslog ? LOG_TO_SYSLOG : LOG_TO_STDERR);
	if (r < 0) {
		log_error("cannot start the log's thread: %s", strerror(-r));
		return EXIT_FAILURE;
	}
	char error[ERROR_BYTES];
	if (daemon_run(options, error) == 0)
		return EXIT_SUCCESS;
	log_error("%s", error);
	if (options->syslog && log_start(LOG_TO_STDERR) == 0)
		log_error("%s", error);
	return EXIT_FAILURE;
}

static int run(int count, char **arguments)
{
	char error[ERROR_BYTES];
	struct server_options options;
	if (server_options_parse(count, arguments, &options, error) < 0) {
		log_error("%s", error);
		return EXIT_USAGE;
	}
	if (options.help || options.version) {
		fputs(options.help ? server_usage : "latchd " LATCHFS_VERSION "\n", stdout);
		return fflush(stdout) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
	}
	if (options.check)
		return count == 2 ? check_service() : check_options(&options);
	return serve(&options);
}

int main(int count, char **arguments)
{
	log_open_queued("latchd");
	int status = run(count, arguments);
	log_flush();
	return status;
}
