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

double duration_unit_ms(const char *suffix, double usual)
{
	if (strcmp(suffix, "s") == 0)
		return 1000;
	if (strcmp(suffix, "ms") == 0)
		return 1;
	return *suffix ? 0 : usual;
}

double parse_duration_ms(const char *text)
{
	char *suffix;
	double number = strtod(text, &suffix);
	double unit = duration_unit_ms(suffix, 1000);
	return unit > 0 ? number * unit : NAN;
}
