#include "support/log.h"

#include "core/text.h"
#include "support/clock.h"

#include <errno.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <syslog.h>

enum { LINE_BYTES = 2048, SOURCES = 256, BURST = 200, WINDOW_MS = 10000 };

static const struct {
	const char *name, *prefix;
	int priority;
} levels[] = {
	[LEVEL_ERROR] = { "error", "error: ", LOG_ERR },
	[LEVEL_WARNING] = { "warning", "warning: ", LOG_WARNING },
	[LEVEL_INFO] = { "info", "", LOG_INFO },
	[LEVEL_DEBUG] = { "debug", "debug: ", LOG_DEBUG },
};

struct source {
	const char *format;
	int64_t window_end;
	unsigned written, dropped;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static const char *program_name;       /* mutex */
static bool to_syslog;		       /* mutex */
static struct source sources[SOURCES]; /* mutex */
static _Atomic enum log_level threshold = LEVEL_INFO;

void log_open(const char *program, enum log_level level, bool use_syslog)
{
	pthread_mutex_lock(&mutex);
	program_name = program;
	to_syslog = use_syslog;
	threshold = level;
	if (use_syslog)
		openlog(program, LOG_PID | LOG_NDELAY, LOG_DAEMON);
	pthread_mutex_unlock(&mutex);
}

int log_parse_level(const char *name, enum log_level *ret_level)
{
	for (enum log_level level = LEVEL_ERROR; level <= LEVEL_DEBUG; level++) {
		if (strcmp(name, levels[level].name) == 0) {
			*ret_level = level;
			return 0;
		}
	}
	return -EINVAL;
}

static struct source *source_of(const char *format)
{
	size_t i = 0;
	while (i < SOURCES - 1 && sources[i].format && sources[i].format != format)
		i++;
	sources[i].format = format;
	return &sources[i];
}

/* Whether to write the line; if so, how many like it were dropped before it. */
static bool admit(const char *format, unsigned *ret_dropped)
{
	int64_t now = clock_now_ms();
	pthread_mutex_lock(&mutex);
	struct source *source = source_of(format);
	if (now >= source->window_end) {
		source->window_end = now + WINDOW_MS;
		source->written = 0;
	}
	bool admitted = source->written < BURST;
	*ret_dropped = source->dropped;
	source->written += admitted;
	source->dropped = admitted ? 0 : source->dropped + 1;
	pthread_mutex_unlock(&mutex);
	return admitted;
}

void log_at(enum log_level level, const char *format, ...)
{
	unsigned dropped;
	if (level > threshold || !admit(format, &dropped))
		return;
	int saved_errno = errno;
	char raw[LINE_BYTES], line[LINE_BYTES], suffix[48] = "";
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(raw, sizeof raw, format, arguments);
	va_end(arguments);
	text_printable(line, sizeof line, raw);
	if (dropped)
		snprintf(suffix, sizeof suffix, " (%u similar lines dropped)", dropped);

	pthread_mutex_lock(&mutex);
	const char *program = program_name ? program_name : program_invocation_short_name;
	bool use_syslog = to_syslog;
	pthread_mutex_unlock(&mutex);
	if (use_syslog)
		syslog(levels[level].priority, "%s%s", line, suffix);
	else
		fprintf(stderr, "%s: %s%s%s\n", program, levels[level].prefix, line, suffix);
	errno = saved_errno;
}
