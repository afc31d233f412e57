#include "support/log_queue.h"

#include "support/clock.h"

#include <assert.h>
#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>

static struct log_line *line_at(struct log_queue *queue, size_t place)
{
	return &queue->lines[(queue->first + place) % LOG_QUEUE_LINES];
}

void log_queue_add(struct log_queue *queue, enum log_level level, const char *text)
{
	pthread_mutex_lock(&queue->mutex);
	if (queue->count == LOG_QUEUE_LINES) {
		line_at(queue, queue->count - 1)->dropped_after++;
		queue->dropped++;
	} else {
		struct log_line *line = line_at(queue, queue->count++);
		line->level = level;
		line->dropped_after = 0;
		snprintf(line->text, sizeof line->text, "%s", text);
		pthread_cond_signal(&queue->filled);
	}
	pthread_mutex_unlock(&queue->mutex);
}

/* Its `dropped_after` is final, as the first line of a full queue is never its last. */
static const struct log_line *await_first_line(struct log_queue *queue)
{
	pthread_mutex_lock(&queue->mutex);
	while (queue->count == 0)
		pthread_cond_wait(&queue->filled, &queue->mutex);
	const struct log_line *line = line_at(queue, 0);
	pthread_mutex_unlock(&queue->mutex);
	return line;
}

static void remove_first_line(struct log_queue *queue)
{
	pthread_mutex_lock(&queue->mutex);
	queue->first = (queue->first + 1) % LOG_QUEUE_LINES;
	queue->count--;
	if (queue->count == 0)
		pthread_cond_broadcast(&queue->emptied);
	pthread_mutex_unlock(&queue->mutex);
}

/* Says in the log that lines are missing at this place. If that fails too, the count stays for the next time. */
static void report_gap(const struct log_sink *sink, uint64_t *missing)
{
	if (*missing == 0)
		return;
	char text[128];
	snprintf(text, sizeof text, "the log was blocked or failing; lines dropped: %" PRIu64, *missing);
	if (sink->write(LEVEL_WARNING, text) == 0)
		*missing = 0;
}

static _Noreturn void *write_lines(void *context)
{
	struct log_queue *queue = context;
	const struct log_sink *sink = queue->sink;
	uint64_t missing = 0;
	if (sink->open)
		sink->open();
	for (;;) {
		const struct log_line *line = await_first_line(queue);
		report_gap(sink, &missing);
		if (sink->write(line->level, line->text) < 0) {
			queue->dropped++;
			missing++;
		}
		if (line->dropped_after) {
			missing += line->dropped_after;
			report_gap(sink, &missing);
		}
		remove_first_line(queue);
	}
}

/* The daemons take signals with sigwait or signalfd, which works only if no other thread accepts them. */
static int start_without_signals(struct log_queue *queue)
{
	sigset_t all, before;
	sigfillset(&all);
	int r = -pthread_sigmask(SIG_SETMASK, &all, &before);
	if (r < 0)
		return r;
	pthread_t thread;
	r = -pthread_create(&thread, NULL, write_lines, queue);
	if (r == 0)
		pthread_detach(thread);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return r;
}

int log_queue_start(struct log_queue *queue, const struct log_sink *sink)
{
	assert(sink->write);
	int r = 0;
	pthread_mutex_lock(&queue->mutex);
	if (!queue->sink) {
		queue->sink = sink;
		r = start_without_signals(queue);
		if (r < 0)
			queue->sink = NULL;
	}
	pthread_mutex_unlock(&queue->mutex);
	return r;
}

void log_queue_write_now(struct log_queue *queue, const struct log_sink *sink)
{
	assert(!queue->sink);
	while (queue->count > 0) {
		const struct log_line *line = await_first_line(queue);
		sink->write(line->level, line->text);
		remove_first_line(queue);
	}
}

int log_queue_drain(struct log_queue *queue, int64_t timeout_ms)
{
	struct timespec deadline = clock_deadline(CLOCK_MONOTONIC, timeout_ms);
	int r = 0;
	pthread_mutex_lock(&queue->mutex);
	while (queue->count > 0 && r == 0)
		r = -pthread_cond_clockwait(&queue->emptied, &queue->mutex, CLOCK_MONOTONIC, &deadline);
	pthread_mutex_unlock(&queue->mutex);
	return r;
}
