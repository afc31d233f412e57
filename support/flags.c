#include "support/flags.h"

#include <errno.h>
#include <getopt.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

int explain_unknown_option(char error[ERROR_BYTES], const char *program, char **arguments)
{
	const char *last = arguments[optind - 1];
	if (!optopt || (strncmp(last, "--", 2) == 0 && strchr(last, '=')))
		return explain(error, -EINVAL, "unknown option '%s'; see %s --help", last, program);
	return explain(error, -EINVAL, "unknown option '-%c'; see %s --help", optopt, program);
}

double parse_duration_ms(const char *text)
{
	char *unit;
	double number = strtod(text, &unit);
	if (strcmp(unit, "ms") == 0)
		return number;
	return !*unit || strcmp(unit, "s") == 0 ? number * 1000 : NAN;
}
