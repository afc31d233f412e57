/* A bounded queue of log lines, and the thread that writes them. Only that thread ever waits for the destination.
 *
 * A queue and its thread last as long as the process, as nothing can end a write that is blocked.
 */
#pragma once

#include "support/log.h"

#include <pthread.h>
#include <stddef.h>

enum { LOG_LINE_BYTES = 2048, LOG_QUEUE_LINES = 256 };

struct log_line {
	enum log_level level;
	uint64_t dropped_after; /* lines that found the queue full while this one was its last */
	char text[LOG_LINE_BYTES];
};

/* Both run on the queue's thread, and may block for ever. */
struct log_sink {
	void (*open)(void);				      /* may be NULL */
	int (*write)(enum log_level level, const char *text); /* returns 0 or -errno */
};

/* Starts as all zero, which is how glibc and musl initialize a mutex and a condition. */
struct log_queue {
	pthread_mutex_t mutex; /* taken last of all locks, and never held across a write */
	pthread_cond_t filled, emptied;
	const struct log_sink *sink;		/* mutex; set once, when the thread starts */
	size_t first, count;			/* mutex; a line counts until it has been written */
	struct log_line lines[LOG_QUEUE_LINES]; /* mutex, but the thread reads the first one without it */
	_Atomic uint64_t dropped;		/* the queue was full, or the write failed */
};

/* Starts the thread, with every signal blocked, unless it runs already. Returns 0 or -errno. */
int log_queue_start(struct log_queue *queue, const struct log_sink *sink);

/* Never waits or allocates. Lines may be added before the thread has started. */
void log_queue_add(struct log_queue *queue, enum log_level level, const char *text);

/* For a process that cannot start the thread: the caller writes the lines, and waits for as long as that takes. */
void log_queue_write_now(struct log_queue *queue, const struct log_sink *sink);

/* Waits until every line has been written. Returns 0, or -ETIMEDOUT after `timeout_ms`. */
int log_queue_drain(struct log_queue *queue, int64_t timeout_ms);
