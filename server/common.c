#include "server/common.h"

#include <errno.h>
#include <getopt.h>
#include <jansson.h>
#include <sodium.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int explain(char error[ERROR_BYTES], int code, const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(error, ERROR_BYTES, format, arguments);
	va_end(arguments);
	return code;
}

int explain_unknown_option(char error[ERROR_BYTES], const char *program, char **arguments)
{
	const char *last = arguments[optind - 1];
	if (!optopt || (strncmp(last, "--", 2) == 0 && strchr(last, '=')))
		return explain(error, -EINVAL, "unknown option '%s'; see %s --help", last, program);
	return explain(error, -EINVAL, "unknown option '-%c'; see %s --help", optopt, program);
}

uint64_t id_random(void)
{
	uint64_t id = 0;
	while (id == 0)
		randombytes_buf(&id, sizeof id);
	return id;
}

bool id_parse(const char *text, uint64_t *ret_id)
{
	if (!text || strspn(text, "0123456789abcdefABCDEF") != ID_DIGITS || text[ID_DIGITS])
		return false;
	*ret_id = strtoull(text, NULL, 16);
	return *ret_id != 0;
}

json_t *id_json(uint64_t id)
{
	return json_sprintf(ID_FORMAT, id);
}
