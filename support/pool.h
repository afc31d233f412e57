/* Threads for work that may block. They are started as they are needed, up to a cap; further jobs queue. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/queue.h>

struct job {
	void (*run)(struct job *job);
	STAILQ_ENTRY(job) entry;
	int64_t due_ms; /* for pool_add_later */
};

struct pool {
	const char *name; /* of its threads; constant, like the next */
	size_t most_threads;

	pthread_mutex_t mutex; /* guards the rest; no other lock is taken under it */
	pthread_cond_t wanted;
	STAILQ_HEAD(, job) jobs, later_jobs;
	size_t busy, started;
	bool stopping;
	pthread_t *threads;
};

/* Returns 0 or -errno. */
int pool_start(struct pool *pool, const char *name, size_t most_threads);
/* Cannot fail and does not block. The job may be freed or added again once it has begun to run. */
void pool_add(struct pool *pool, struct job *job);
/* The same after a delay, for a few jobs at a time. Returns false, and does nothing, once the pool is stopping. */
bool pool_add_later(struct pool *pool, struct job *job, int64_t delay_ms);
/* Runs what is queued, due or not, then ends the threads. Only a running job may still add one. It does nothing to a
 * pool that is zeroed or has been stopped. */
void pool_stop(struct pool *pool);
