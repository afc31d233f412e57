#include "support/flags.h"

#include <errno.h>
#include <getopt.h>
#include <string.h>

int explain_unknown_option(char error[ERROR_BYTES], const char *program, char **arguments)
{
	const char *last = arguments[optind - 1];
	if (!optopt || (strncmp(last, "--", 2) == 0 && strchr(last, '=')))
		return explain(error, -EINVAL, "unknown option '%s'; see %s --help", last, program);
	return explain(error, -EINVAL, "unknown option '-%c'; see %s --help", optopt, program);
}
