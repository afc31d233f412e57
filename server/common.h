/* What all of latchd and latchctl use: error lines, and ids. */
#pragma once

#include <inttypes.h>
#include <stdbool.h>
#include <stddef.h>

#define DEFAULT_ADDRESS "127.0.0.1:7390"
#define ID_FORMAT "%016" PRIx64

enum { ERROR_BYTES = 512, ID_DIGITS = 16 };

/* Writes one line to `error`, and returns `code`. */
__attribute__((format(printf, 3, 4))) int explain(char error[ERROR_BYTES], int code, const char *format, ...);

/* After getopt_long has returned '?': names the option, and returns -EINVAL. */
int explain_unknown_option(char error[ERROR_BYTES], const char *program, char **arguments);

/* Never 0. */
uint64_t id_random(void);

/* Whether `text`, which may be NULL, is a service, server or session id: 16 hex digits, not all zero. */
bool id_parse(const char *text, uint64_t *ret_id);

/* Returns a new JSON string, or NULL if memory is short. */
struct json_t *id_json(uint64_t id);
