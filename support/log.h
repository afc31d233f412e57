/* One line per event, to stderr or syslog.
 *
 * A command calls log_open, and each line is then written at once. A daemon logs under its locks, so it must never
 * wait for a reader: it calls log_open_queued, log_start once it may have threads, and log_flush before it exits.
 * log_open, log_open_queued and log_start belong to the main thread. The rest is callable from any thread.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum log_level { LEVEL_ERROR, LEVEL_WARNING, LEVEL_INFO, LEVEL_DEBUG };
enum log_destination { LOG_TO_STDERR, LOG_TO_SYSLOG };

/* `program` must outlive all logging. The log begins on stderr, at LEVEL_INFO. */
void log_open(const char *program);

/* As log_open, but lines only join a queue, and are dropped when it is full. No thread starts, so the process may
 * still call fork(2) and setns(2). */
void log_open_queued(const char *program);

/* Sends later lines to `destination`, from a thread that inherits the caller's credentials. Earlier lines still go
 * to the last destination, and are flushed first. Returns 0, or -errno with the destination unchanged. */
int log_start(enum log_destination destination);

/* Waits until the queued lines have been written, but for at most two seconds. */
void log_flush(void);

/* Lines lost to a full queue or a failed write. Those that the rate limit holds back do not count. */
uint64_t log_dropped_lines(void);

void log_set_level(enum log_level level);
/* Of the level that is set. */
const char *log_level_name(void);
/* For a line that would be costly to make. */
bool log_shows(enum log_level level);

/* Returns 0, or -EINVAL unless `name` is error, warning, info or debug. */
int log_parse_level(const char *name, enum log_level *ret_level);

/* Unprintable bytes are escaped. Each format string has its own rate limit, so a flood hides nothing else.
 * errno is kept. */
__attribute__((format(printf, 2, 3))) void log_at(enum log_level level, const char *format, ...);

#define log_error(...) log_at(LEVEL_ERROR, __VA_ARGS__)
#define log_warning(...) log_at(LEVEL_WARNING, __VA_ARGS__)
#define log_info(...) log_at(LEVEL_INFO, __VA_ARGS__)
#define log_debug(...) log_at(LEVEL_DEBUG, __VA_ARGS__)
