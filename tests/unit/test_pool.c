/* Pools of threads, and tasks in them. */
#include "support/clock.h"
#include "support/task.h"
#include "tests/unit/allocation.h"
#include "tests/unit/await.h"

#include <errno.h>

enum { THREADS = 4, JOBS = 12, TEST_TIMEOUT_S = 60, PAST_THE_TIMEOUT_MS = 2000 * TEST_TIMEOUT_S };

static struct pool pool;
static struct job jobs[JOBS];
static atomic_int begun, ended;
static atomic_bool stuck;

static int reset(void **state)
{
	alarm(TEST_TIMEOUT_S);
	begun = 0;
	ended = 0;
	return 0;
}

static int stop(void **state)
{
	stuck = false;
	pool_stop(&pool);
	assert_int_equal(allocations.live, 0);
	return 0;
}

static void run_job(struct job *job)
{
	begun++;
	while (stuck)
		usleep(AWAIT_POLL_US);
	ended++;
}

static void add_jobs(void (*run)(struct job *job))
{
	for (int i = 0; i < JOBS; i++) {
		jobs[i].run = run;
		pool_add(&pool, &jobs[i]);
	}
}

static void stuck_jobs_get_threads_up_to_the_cap_and_the_rest_queue(void **state)
{
	assert_int_equal(pool_start(&pool, "test", THREADS), 0);
	stuck = true;
	add_jobs(run_job);
	AWAIT(begun >= THREADS);
	pthread_mutex_lock(&pool.mutex);
	size_t started = pool.started;
	pthread_mutex_unlock(&pool.mutex);
	assert_int_equal(started, THREADS);
	assert_int_equal(begun, THREADS);
	stuck = false;
	AWAIT(ended == JOBS);
}

static void count_if_in_order(struct job *job)
{
	if (job == &jobs[begun++])
		ended++;
}

static void a_stop_runs_what_is_queued_in_order(void **state)
{
	assert_int_equal(pool_start(&pool, "test", 1), 0);
	add_jobs(count_if_in_order);
	pool_stop(&pool);
	assert_int_equal(ended, JOBS);
}

static bool is_stopping(void)
{
	pthread_mutex_lock(&pool.mutex);
	bool stopping = pool.stopping;
	pthread_mutex_unlock(&pool.mutex);
	return stopping;
}

static void repeat_during_the_stop(struct job *job)
{
	while (!is_stopping())
		usleep(AWAIT_POLL_US);
	if (++ended < JOBS)
		pool_add(&pool, job);
}

static void a_job_may_add_itself_during_a_stop(void **state)
{
	assert_int_equal(pool_start(&pool, "test", THREADS), 0);
	jobs[0].run = repeat_during_the_stop;
	pool_add(&pool, &jobs[0]);
	pool_stop(&pool);
	assert_int_equal(ended, JOBS);
}

static void start_short_of_memory(long count, bool lasting)
{
	allocations_fail_after(count, lasting);
	int r = pool_start(&pool, "test", THREADS);
	allocations_succeed();
	assert_int_equal(r, allocations.failed ? -ENOMEM : 0);
	stop(NULL);
}

static void a_failed_start_leaves_a_stopped_pool(void **state)
{
	assert_int_equal(allocations_fail_each(start_short_of_memory), 1);
}

static void run_task(struct task *task)
{
	run_job(&task->job);
}

static struct task *start_task(void)
{
	assert_int_equal(pool_start(&pool, "test", THREADS), 0);
	struct task *task = malloc(sizeof *task);
	assert_non_null(task);
	task_start(task, &pool, run_task);
	return task;
}

static void a_task_that_has_ended_is_freed_by_its_starter(void **state)
{
	struct task *task = start_task();
	assert_true(task_await(task, PAST_THE_TIMEOUT_MS));
	assert_int_equal(ended, 1);
	pool_stop(&pool);
	assert_int_equal(allocations.live, 1);
	task_detach(task);
}

static void a_task_that_is_given_up_ends_and_frees_itself(void **state)
{
	const int64_t patience_ms = 20;
	stuck = true;
	struct task *task = start_task();
	int64_t began_ms = clock_awake_ms();
	assert_false(task_await(task, patience_ms));
	assert_true(clock_awake_ms() - began_ms >= patience_ms);
	long live = allocations.live;
	task_detach(task);
	assert_int_equal(allocations.live, live);
	stop(NULL);
	assert_int_equal(ended, 1);
}

#define POOL_TEST(test) cmocka_unit_test_setup_teardown(test, reset, stop)

int main(void)
{
	const struct CMUnitTest tests[] = {
		POOL_TEST(stuck_jobs_get_threads_up_to_the_cap_and_the_rest_queue),
		POOL_TEST(a_stop_runs_what_is_queued_in_order),
		POOL_TEST(a_job_may_add_itself_during_a_stop),
		POOL_TEST(a_failed_start_leaves_a_stopped_pool),
		POOL_TEST(a_task_that_has_ended_is_freed_by_its_starter),
		POOL_TEST(a_task_that_is_given_up_ends_and_frees_itself),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
