#include "server/common.h"

#include <jansson.h>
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
