/* The cause of a failure, for people to read. A function that takes `char error[ERROR_BYTES]` and returns -errno has
 * written one line there, with no newline. GCC checks the size of the buffer at each call. */
#pragma once

enum { ERROR_BYTES = 512 };

/* Writes one line to `error`, with unprintable bytes escaped and cut short if need be, and returns `code`. */
__attribute__((format(printf, 3, 4))) int explain(char error[ERROR_BYTES], int code, const char *format, ...);
