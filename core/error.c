#include "core/error.h"

#include <stdarg.h>
#include <stdio.h>

int explain(char error[ERROR_BYTES], int code, const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(error, ERROR_BYTES, format, arguments);
	va_end(arguments);
	return code;
}
