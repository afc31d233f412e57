#include "core/error.h"

#include "core/text.h"

#include <stdarg.h>
#include <stdio.h>

int explain(char error[ERROR_BYTES], int code, const char *format, ...)
{
	char raw[ERROR_BYTES];
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(raw, sizeof raw, format, arguments);
	va_end(arguments);
	text_printable(error, ERROR_BYTES, raw);
	return code;
}
