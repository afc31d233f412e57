/* The threads that take requests from the kernel. One is always free, as a request may wait for another. */
#pragma once

#include "fs/locks.h"

#include <pthread.h>

enum { LARGEST_TRANSFER = 1024 * 1024 };

struct workers {
	atomic_uint idle;
	atomic_bool ending;

	pthread_mutex_t mutex;
	pthread_cond_t changed;
	LIST_HEAD(, worker) all; /* this and the rest: mutex */
	bool initialized;	 /* the kernel has its answer to INIT */
	bool stop_wanted;
	int error;
};

void workers_init(struct filesystem *filesystem);
/* Starts the first. Returns 0 or -errno. */
int workers_start(struct filesystem *filesystem);
/* Each waits. The first returns false if a stop came first; the second returns 0 or the error that caused it. */
bool workers_await_mount(struct filesystem *filesystem);
int workers_await_stop(struct filesystem *filesystem);
/* Ends those waits, but the workers go on. */
void workers_want_stop(struct filesystem *filesystem, int error);
/* Returns once every worker has finished its request and ended. */
void workers_end(struct filesystem *filesystem);

/* LARGEST_TRANSFER bytes for the present request's reply. */
char *workers_scratch(void);
