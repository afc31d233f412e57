/* One line per event, to stderr or syslog. Callable from any thread. */
#pragma once

#include <stdbool.h>

enum log_level { LEVEL_ERROR, LEVEL_WARNING, LEVEL_INFO, LEVEL_DEBUG };

/* `program` must outlive all logging. The defaults are stderr and LEVEL_INFO. */
void log_open(const char *program, enum log_level level, bool use_syslog);

/* Returns 0, or -EINVAL unless `name` is error, warning, info or debug. */
int log_parse_level(const char *name, enum log_level *ret_level);

/* Unprintable bytes are escaped. Each format string has its own rate limit, so a flood hides nothing else. */
__attribute__((format(printf, 2, 3))) void log_at(enum log_level level, const char *format, ...);

#define log_error(...) log_at(LEVEL_ERROR, __VA_ARGS__)
#define log_warning(...) log_at(LEVEL_WARNING, __VA_ARGS__)
#define log_info(...) log_at(LEVEL_INFO, __VA_ARGS__)
#define log_debug(...) log_at(LEVEL_DEBUG, __VA_ARGS__)
