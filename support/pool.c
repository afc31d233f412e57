#include "support/pool.h"

#include "support/clock.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>

static void *work(void *context);

/* Needs the mutex. */
static int add_thread(struct pool *pool)
{
	assert(pool->started < pool->most_threads);
	pthread_t *thread = &pool->threads[pool->started];
	int r = -pthread_create(thread, NULL, work, pool);
	if (r < 0)
		return r;
	(void)pthread_setname_np(*thread, pool->name); /* only for ps */
	pool->started++;
	return 0;
}

/* Needs the mutex. Queues the later jobs that are due, and returns the time to the next, or -1. */
static int64_t queue_due_jobs(struct pool *pool)
{
	int64_t wait_ms = -1;
	for (struct job *job = STAILQ_FIRST(&pool->later_jobs), *next; job; job = next) {
		next = STAILQ_NEXT(job, entry);
		int64_t left_ms = pool->stopping ? 0 : job->due_ms - clock_awake_ms();
		if (left_ms <= 0) {
			STAILQ_REMOVE(&pool->later_jobs, job, job, entry);
			STAILQ_INSERT_TAIL(&pool->jobs, job, entry);
			pthread_cond_signal(&pool->wanted);
		} else if (wait_ms < 0 || left_ms < wait_ms) {
			wait_ms = left_ms;
		}
	}
	return wait_ms;
}

/* Needs the mutex. Returns NULL once the pool is stopping and has no job left. */
static struct job *await_job(struct pool *pool)
{
	for (;;) {
		int64_t wait_ms = queue_due_jobs(pool);
		if (!STAILQ_EMPTY(&pool->jobs) || pool->stopping)
			return STAILQ_FIRST(&pool->jobs);
		if (wait_ms < 0) {
			pthread_cond_wait(&pool->wanted, &pool->mutex);
			continue;
		}
		struct timespec due = clock_deadline(CLOCK_MONOTONIC, wait_ms);
		pthread_cond_clockwait(&pool->wanted, &pool->mutex, CLOCK_MONOTONIC, &due);
	}
}

/* Only the pool's own threads start more, since a thread inherits the user that its parent is acting for. So the last
 * idle one starts its successor before it takes a job. */
static void *work(void *context)
{
	struct pool *pool = context;
	pthread_mutex_lock(&pool->mutex);
	for (struct job *job; (job = await_job(pool));) {
		STAILQ_REMOVE_HEAD(&pool->jobs, entry);
		pool->busy++;
		bool none_idle = pool->busy == pool->started;
		if (none_idle && pool->started < pool->most_threads && !pool->stopping)
			(void)add_thread(pool); /* if that fails, the next job waits for this one */
		pthread_mutex_unlock(&pool->mutex);
		job->run(job);
		pthread_mutex_lock(&pool->mutex);
		pool->busy--;
	}
	pthread_mutex_unlock(&pool->mutex);
	return NULL;
}

int pool_start(struct pool *pool, const char *name, size_t most_threads)
{
	assert(most_threads > 0);
	*pool = (struct pool){
		.name = name,
		.most_threads = most_threads,
		.mutex = PTHREAD_MUTEX_INITIALIZER,
		.wanted = PTHREAD_COND_INITIALIZER,
		.threads = calloc(most_threads, sizeof *pool->threads),
	};
	STAILQ_INIT(&pool->jobs);
	STAILQ_INIT(&pool->later_jobs);
	if (!pool->threads)
		return -ENOMEM;
	pthread_mutex_lock(&pool->mutex);
	int r = add_thread(pool);
	pthread_mutex_unlock(&pool->mutex);
	if (r < 0)
		pool_stop(pool);
	return r;
}

void pool_add(struct pool *pool, struct job *job)
{
	assert(job->run);
	pthread_mutex_lock(&pool->mutex);
	assert(pool->threads);
	STAILQ_INSERT_TAIL(&pool->jobs, job, entry);
	pthread_mutex_unlock(&pool->mutex);
	pthread_cond_signal(&pool->wanted);
}

/* Every idle thread learns of it, as any one of them may be busy by then. */
bool pool_add_later(struct pool *pool, struct job *job, int64_t delay_ms)
{
	assert(job->run);
	pthread_mutex_lock(&pool->mutex);
	bool is_running = !pool->stopping;
	if (is_running) {
		job->due_ms = clock_awake_ms() + delay_ms;
		STAILQ_INSERT_TAIL(&pool->later_jobs, job, entry);
		pthread_cond_broadcast(&pool->wanted);
	}
	pthread_mutex_unlock(&pool->mutex);
	return is_running;
}

void pool_stop(struct pool *pool)
{
	if (!pool->threads)
		return;
	pthread_mutex_lock(&pool->mutex);
	pool->stopping = true;
	size_t count = pool->started;
	pthread_cond_broadcast(&pool->wanted);
	pthread_mutex_unlock(&pool->mutex);
	for (size_t i = 0; i < count; i++)
		pthread_join(pool->threads[i], NULL);
	free(pool->threads);
	pool->threads = NULL;
}
