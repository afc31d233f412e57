/* The log's queue, with a destination that the test can block or fail. */
#include "support/log_queue.h"
#include "tests/unit/unit.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

enum { PATIENCE_MS = 30000, MOST_LINES = 2 * LOG_QUEUE_LINES };

static pthread_mutex_t destination = PTHREAD_MUTEX_INITIALIZER; /* a test holds it to block the log */
static char written[MOST_LINES][80];				/* destination */
static size_t written_count;					/* destination */
static bool is_failing, accepts_sigterm;			/* destination */

static int record(enum log_level level, const char *text)
{
	sigset_t blocked;
	pthread_sigmask(SIG_BLOCK, NULL, &blocked);
	pthread_mutex_lock(&destination);
	accepts_sigterm = !sigismember(&blocked, SIGTERM);
	int r = is_failing || written_count == MOST_LINES ? -ENOSPC : 0;
	if (r == 0)
		snprintf(written[written_count++], sizeof *written, "%s", text);
	pthread_mutex_unlock(&destination);
	return r;
}

static const struct log_sink sink = { .write = record };

static int forget_lines(void **state)
{
	written_count = 0;
	return 0;
}

static void add_numbers(struct log_queue *queue, int count)
{
	for (int i = 0; i < count; i++) {
		char text[16];
		snprintf(text, sizeof text, "%d", i);
		log_queue_add(queue, LEVEL_INFO, text);
	}
}

static void assert_numbers_written(int count)
{
	for (int i = 0; i < count; i++) {
		char text[16];
		snprintf(text, sizeof text, "%d", i);
		assert_string_equal(written[i], text);
	}
}

static void lines_from_before_the_start_are_written_by_a_thread_without_signals(void **state)
{
	static struct log_queue queue;
	add_numbers(&queue, 3);
	assert_int_equal(log_queue_start(&queue, &sink), 0);
	assert_int_equal(log_queue_drain(&queue, PATIENCE_MS), 0);
	assert_int_equal(written_count, 3);
	assert_numbers_written(3);
	assert_false(accepts_sigterm);
	sigset_t blocked;
	pthread_sigmask(SIG_BLOCK, NULL, &blocked);
	assert_false(sigismember(&blocked, SIGTERM));
}

static void a_blocked_log_keeps_the_oldest_lines_and_marks_the_gap(void **state)
{
	static struct log_queue queue;
	assert_int_equal(log_queue_start(&queue, &sink), 0);
	pthread_mutex_lock(&destination);
	add_numbers(&queue, LOG_QUEUE_LINES + 7);
	assert_int_equal(log_queue_drain(&queue, 10), -ETIMEDOUT);
	assert_int_equal(queue.dropped, 7);
	pthread_mutex_unlock(&destination);
	assert_int_equal(log_queue_drain(&queue, PATIENCE_MS), 0);
	log_queue_add(&queue, LEVEL_INFO, "later");
	assert_int_equal(log_queue_drain(&queue, PATIENCE_MS), 0);
	assert_int_equal(written_count, LOG_QUEUE_LINES + 2);
	assert_numbers_written(LOG_QUEUE_LINES);
	assert_string_equal(written[LOG_QUEUE_LINES], "the log was blocked or failing; lines dropped: 7");
	assert_string_equal(written[LOG_QUEUE_LINES + 1], "later");
}

static void failed_writes_are_counted_and_reported_before_the_next_line(void **state)
{
	static struct log_queue queue;
	is_failing = true;
	assert_int_equal(log_queue_start(&queue, &sink), 0);
	add_numbers(&queue, 5);
	assert_int_equal(log_queue_drain(&queue, PATIENCE_MS), 0);
	is_failing = false;
	log_queue_add(&queue, LEVEL_INFO, "later");
	assert_int_equal(log_queue_drain(&queue, PATIENCE_MS), 0);
	assert_int_equal(queue.dropped, 5);
	assert_int_equal(written_count, 2);
	assert_string_equal(written[0], "the log was blocked or failing; lines dropped: 5");
	assert_string_equal(written[1], "later");
}

static void a_process_without_the_thread_writes_its_own_lines(void **state)
{
	static struct log_queue queue;
	add_numbers(&queue, 3);
	log_queue_write_now(&queue, &sink);
	assert_int_equal(written_count, 3);
	assert_numbers_written(3);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup(lines_from_before_the_start_are_written_by_a_thread_without_signals,
				       forget_lines),
		cmocka_unit_test_setup(a_blocked_log_keeps_the_oldest_lines_and_marks_the_gap, forget_lines),
		cmocka_unit_test_setup(failed_writes_are_counted_and_reported_before_the_next_line, forget_lines),
		cmocka_unit_test_setup(a_process_without_the_thread_writes_its_own_lines, forget_lines),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
