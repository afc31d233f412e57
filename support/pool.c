#include "support/pool.h"

static void *work(void *context);

static int add_thread(struct pool *pool)
{
	int error = pthread_create(&pool->threads[pool->started], NULL, work, pool);
	if (!error)
		pool->started++;
	return -error;
}

/* Only these threads start more, since a thread inherits the user that its parent is acting for. */
static void *work(void *context)
{
	struct pool *pool = context;
	pthread_mutex_lock(&pool->mutex);
	while (!STAILQ_EMPTY(&pool->jobs) || !pool->stopping) {
		struct job *job = STAILQ_FIRST(&pool->jobs);
		if (!job) {
			pthread_cond_wait(&pool->wanted, &pool->mutex);
			continue;
		}
		STAILQ_REMOVE_HEAD(&pool->jobs, entry);
		if (++pool->busy == pool->started && pool->started < POOL_THREADS && !pool->stopping)
			add_thread(pool); /* if that fails, the next job waits for this one */
		pthread_mutex_unlock(&pool->mutex);
		job->run(job);
		pthread_mutex_lock(&pool->mutex);
		pool->busy--;
	}
	pthread_mutex_unlock(&pool->mutex);
	return NULL;
}

int pool_start(struct pool *pool)
{
	*pool = (struct pool){ .mutex = PTHREAD_MUTEX_INITIALIZER, .wanted = PTHREAD_COND_INITIALIZER };
	STAILQ_INIT(&pool->jobs);
	pthread_mutex_lock(&pool->mutex);
	int result = add_thread(pool);
	pthread_mutex_unlock(&pool->mutex);
	return result;
}

void pool_add(struct pool *pool, struct job *job)
{
	pthread_mutex_lock(&pool->mutex);
	STAILQ_INSERT_TAIL(&pool->jobs, job, entry);
	pthread_mutex_unlock(&pool->mutex);
	pthread_cond_signal(&pool->wanted);
}

void pool_stop(struct pool *pool)
{
	pthread_mutex_lock(&pool->mutex);
	size_t count = pool->stopping ? 0 : pool->started;
	pool->stopping = true;
	pthread_cond_broadcast(&pool->wanted);
	pthread_mutex_unlock(&pool->mutex);
	for (size_t i = 0; i < count; i++)
		pthread_join(pool->threads[i], NULL);
}
