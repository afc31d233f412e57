#include "support/log.h"

#include "core/text.h"
#include "support/clock.h"
#include "support/log_queue.h"

#include <assert.h>
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <syslog.h>
#include <unistd.h>

enum {
	SOURCES = 256,
	BURST = 200,
	WINDOW_MS = 10000,
	FLUSH_MS = 2000,
	AFFIX_BYTES = 64, /* room for what goes before or after a line's text */
};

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
static struct source sources[SOURCES]; /* mutex */
static _Atomic enum log_level threshold = LEVEL_INFO;

/* Set before any thread starts. */
static const char *program_name;
static bool is_queued;

/* Each destination has its own queue and thread, so a write that is stuck on one does not hold up the other. */
static struct log_queue queues[LOG_TO_SYSLOG + 1];
static _Atomic enum log_destination current_destination = LOG_TO_STDERR;

/* Not through stdio, as exit(3) would wait for the lock of a stream that a blocked thread holds. */
static int write_to_stderr(enum log_level level, const char *text)
{
	char line[LOG_LINE_BYTES + AFFIX_BYTES];
	const char *program = program_name ? program_name : program_invocation_short_name;
	size_t length = snprintf(line, sizeof line, "%.32s: %s%s\n", program, levels[level].prefix, text);
	assert(length < sizeof line);
	for (size_t done = 0; done < length;) {
		ssize_t written = write(STDERR_FILENO, line + done, length - done);
		if (written >= 0)
			done += written;
		else if (errno == EAGAIN) /* whoever shares the pipe has set O_NONBLOCK */
			poll(&(struct pollfd){ .fd = STDERR_FILENO, .events = POLLOUT }, 1, -1);
		else if (errno != EINTR)
			return -errno;
	}
	return 0;
}

/* It connects now, while there are descriptors to spare. */
static void open_syslog(void)
{
	openlog(program_name, LOG_PID | LOG_NDELAY, LOG_DAEMON);
}

static int write_to_syslog(enum log_level level, const char *text)
{
	syslog(levels[level].priority, "%s", text);
	return 0;
}

static const struct log_sink sinks[] = {
	[LOG_TO_STDERR] = { .write = write_to_stderr },
	[LOG_TO_SYSLOG] = { .open = open_syslog, .write = write_to_syslog },
};

void log_open(const char *program)
{
	program_name = program;
}

void log_open_queued(const char *program)
{
	log_open(program);
	is_queued = true;
}

int log_start(enum log_destination destination)
{
	assert(is_queued);
	int r = log_queue_start(&queues[destination], &sinks[destination]);
	if (r < 0)
		return r;
	if (destination != current_destination)
		log_flush();
	current_destination = destination;
	return 0;
}

void log_flush(void)
{
	assert(is_queued);
	struct log_queue *queue = &queues[current_destination];
	const struct log_sink *sink = &sinks[current_destination];
	if (log_queue_start(queue, sink) == 0)
		log_queue_drain(queue, FLUSH_MS);
	else
		log_queue_write_now(queue, sink); /* or the daemon could not say that it can start no thread */
}

uint64_t log_dropped_lines(void)
{
	return queues[LOG_TO_STDERR].dropped + queues[LOG_TO_SYSLOG].dropped;
}

void log_set_level(enum log_level level)
{
	threshold = level;
}

const char *log_level_name(void)
{
	enum log_level level = threshold; /* as a subscript, GCC 12 would read it with a plain load */
	return levels[level].name;
}

bool log_shows(enum log_level level)
{
	return level <= threshold;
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
	char raw[LOG_LINE_BYTES], text[LOG_LINE_BYTES];
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(raw, sizeof raw, format, arguments);
	va_end(arguments);
	text_printable(text, sizeof text - AFFIX_BYTES, raw);
	if (dropped)
		snprintf(text + strlen(text), AFFIX_BYTES, " (%u similar lines dropped)", dropped);

	if (is_queued)
		log_queue_add(&queues[current_destination], level, text);
	else
		write_to_stderr(level, text);
	errno = saved_errno;
}
