/* The threads that take requests from the kernel.
 *
 * The kernel deals requests to idle threads in turn, which costs a quarter of a short request's time. So while requests
 * are short and come from one caller, one thread serves them all. Otherwise the pool is "busy", and keeps a thread free
 * however many are waiting. The main thread watches, and makes it busy when the lone thread is held up.
 */
#pragma once

#include "fs/locks/locks.h"

#include <pthread.h>

enum { LARGEST_TRANSFER = 1024 * 1024 };

struct workers {
	bool has_one_cpu; /* constant */
	atomic_uint idle, taken;
	atomic_int last_caller;
	atomic_llong busy_until_ms;
	atomic_bool watched, ending;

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
/* Returns false if a stop came first. */
bool workers_await_mount(struct filesystem *filesystem);
/* Watches the workers meanwhile. Returns 0 or the error that caused the stop, with the file system `closing`. */
int workers_await_stop(struct filesystem *filesystem);
/* From any thread that is about to wait for a request to be served. */
void workers_expect_wait(struct filesystem *filesystem);
/* Ends those waits, but the workers go on. */
void workers_want_stop(struct filesystem *filesystem, int error);
/* Returns once every worker has finished its request and ended. */
void workers_end(struct filesystem *filesystem);

/* LARGEST_TRANSFER bytes for the present request's reply. */
char *workers_scratch(void);
