/* Makes users' bytes safe to show. */
#pragma once

#include <stddef.h>

/* Copies `text`, keeping printable UTF-8 and writing every other byte, and a backslash, as \xNN. What does not
 * fit in `size` bytes is cut at a character. Returns `out`. */
char *text_escape(char *out, size_t size, const char *text);

/* The same, but leaves backslashes alone: for text that may have been escaped before. */
char *text_printable(char *out, size_t size, const char *text);
