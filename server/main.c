#include "server/daemon.h"

#include <stdio.h>
#include <stdlib.h>

enum { EXIT_USAGE = 2 };

int main(int count, char **arguments)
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
	log_open("latchd", options.log_level, options.syslog);
	if (daemon_run(&options, error) == 0)
		return EXIT_SUCCESS;
	log_error("%s", error);
	if (options.syslog) {
		log_open("latchd", options.log_level, false);
		log_error("%s", error);
	}
	return EXIT_FAILURE;
}
