#include "core/text.h"

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

/* Controls, line separators and direction overrides could forge a log line or a table row. */
static bool is_printable(uint32_t point)
{
	return point >= 0x20 && !(point >= 0x7f && point < 0xa0) && !(point >= 0x2028 && point <= 0x202e) &&
	       !(point >= 0x2066 && point <= 0x2069) && !(point >= 0xd800 && point <= 0xdfff) && point <= 0x10ffff;
}

/* The length of the printable character at `bytes`, or 0. */
static size_t printable_length(const unsigned char *bytes)
{
	static const uint32_t least[] = { 0, 0, 0x80, 0x800, 0x10000 };
	if (bytes[0] < 0x80)
		return is_printable(bytes[0]);
	if (bytes[0] < 0xc0 || bytes[0] >= 0xf8)
		return 0;
	size_t length = bytes[0] < 0xe0 ? 2 : bytes[0] < 0xf0 ? 3 : 4;
	uint32_t point = bytes[0] & (0x7fU >> length);
	for (size_t i = 1; i < length; i++) {
		if ((bytes[i] & 0xc0) != 0x80)
			return 0;
		point = point << 6 | (bytes[i] & 0x3f);
	}
	return point >= least[length] && is_printable(point) ? length : 0;
}

static char *escape(char *out, size_t size, const char *text, bool backslashes)
{
	size_t used = 0;
	for (const unsigned char *next = (const unsigned char *)text; *next;) {
		size_t length = backslashes && *next == '\\' ? 0 : printable_length(next);
		if (used + (length ? length : 4) >= size)
			break;
		if (length) {
			memcpy(out + used, next, length);
			used += length;
			next += length;
		} else {
			used += (size_t)snprintf(out + used, size - used, "\\x%02x", *next++);
		}
	}
	out[used] = '\0';
	return out;
}

char *text_escape(char *out, size_t size, const char *text)
{
	return escape(out, size, text, true);
}

char *text_printable(char *out, size_t size, const char *text)
{
	return escape(out, size, text, false);
}
