/* A few threads for work that may block, started as they are needed. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/queue.h>

enum { POOL_THREADS = 16 };

struct job {
	void (*run)(struct job *job);
	STAILQ_ENTRY(job) entry;
};

struct pool {
	pthread_mutex_t mutex; /* guards the rest; no other lock is taken under it */
	pthread_cond_t wanted;
	STAILQ_HEAD(, job) jobs;
	size_t busy, started;
	bool stopping;
	pthread_t threads[POOL_THREADS];
};

/* Returns 0 or -errno. */
int pool_start(struct pool *pool);
/* Cannot fail and does not block. The job may be freed or added again once it has begun to run. */
void pool_add(struct pool *pool, struct job *job);
/* Runs what is queued, then ends the threads. Only a running job may still add one. Calling it again does nothing. */
void pool_stop(struct pool *pool);
