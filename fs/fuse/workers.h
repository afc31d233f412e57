/* The threads that take requests from the kernel.
 *
 * The kernel deals requests to idle threads in turn, which costs a quarter of a short request's time. So while requests
 * are short and come from one caller, one thread serves them all. Otherwise the workers are "busy", and keep a thread
 * free however many are waiting, up to MOST_WORKERS. The main thread watches, and makes them busy when the lone thread
 * is held up.
 */
#pragma once

#include "fs/config.h"

#include <fuse_lowlevel.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

enum {
	/* Read-ahead, write-back and direct I/O. A last close waits in the same queue, and locks wait for it. */
	MOST_BACKGROUND_REQUESTS = 4096,
	/* One process can have all of those waiting on one file, and must leave workers for everyone else. */
	MOST_WORKERS = MOST_BACKGROUND_REQUESTS + 1024,
};

struct workers_setup {
	struct fuse_session *session;
	const atomic_mount_phase *phase;
	bool requests_are_slow; /* so the workers are always busy */
	void (*serve)(void *context, const struct fuse_buf *request);
	void *context;
};

struct workers {
	struct workers_setup setup; /* constant, like the next */
	bool has_one_cpu;
	atomic_uint idle, taken;
	atomic_int last_caller;
	atomic_llong busy_until_ms;
	atomic_bool watched;

	pthread_mutex_t mutex;
	pthread_cond_t changed;
	LIST_HEAD(, worker) all; /* this and the rest: mutex */
	size_t count;
	bool initialized; /* the kernel has its answer to INIT */
	bool stop_wanted;
	int error;
};

void workers_init(struct workers *workers, const struct workers_setup *setup);
/* Starts the first. Returns 0 or -errno. */
int workers_start(struct workers *workers);
/* Returns false if a stop came first. */
bool workers_await_mount(struct workers *workers);
/* Watches the workers meanwhile. Returns 0 or the error that caused the stop. */
int workers_await_stop(struct workers *workers);
/* From any thread that is about to wait for a request to be served, and acts for no other user. */
void workers_expect_wait(struct workers *workers);
/* Ends the two waits above, but the workers go on. */
void workers_want_stop(struct workers *workers, int error);
bool workers_stop_is_wanted(struct workers *workers);
/* Once the mount is ending. Returns when every worker has finished its request and ended. */
void workers_end(struct workers *workers);
