/* Makes users' bytes safe to show. */
#pragma once

#include <stddef.h>
#include <string.h>

/* Copies `text`, keeping printable UTF-8 and writing every other byte, and a backslash, as \xNN. What does not
 * fit in `size` bytes is cut at a character. Returns `out`. */
char *text_escape(char *out, size_t size, const char *text);

/* The same, but leaves backslashes alone: for text that may have been escaped before. */
char *text_printable(char *out, size_t size, const char *text);

/* For keeping several strings, any of which may be NULL, in one allocation. */
static inline size_t size_of_text(const char *text)
{
	return text ? strlen(text) + 1 : 0;
}

/* Copies it to `*end`, and moves that on. */
static inline const char *copy_text(char **end, const char *text)
{
	if (!text)
		return NULL;
	char *copy = *end;
	*end = stpcpy(copy, text) + 1;
	return copy;
}
