#include "support/parallel.h"

#include "core/container_of.h"

#include <assert.h>
#include <stdlib.h>

/* A helper may start long after the loop has ended, so the last to leave frees it. */
struct loop {
	parallel_action *act; /* constant, like the next two */
	void *context;
	size_t count;

	pthread_mutex_t mutex; /* guards the next four; no other lock is taken under it */
	pthread_cond_t all_ended;
	size_t begun, ended;
	size_t users;

	struct helper {
		struct job job;
		struct loop *loop;
	} helpers[];
};

/* Needs the mutex, and lets go of it meanwhile. */
static void take_rounds(struct loop *loop)
{
	while (loop->begun < loop->count) {
		size_t index = loop->begun++;
		pthread_mutex_unlock(&loop->mutex);
		loop->act(loop->context, index);
		pthread_mutex_lock(&loop->mutex);
		loop->ended++;
	}
	if (loop->ended == loop->count)
		pthread_cond_signal(&loop->all_ended);
}

static void unlock_and_leave(struct loop *loop)
{
	bool is_last = --loop->users == 0;
	pthread_mutex_unlock(&loop->mutex);
	if (is_last)
		free(loop);
}

static void help(struct job *job)
{
	struct loop *loop = CONTAINER_OF(job, struct helper, job)->loop;
	pthread_mutex_lock(&loop->mutex);
	take_rounds(loop);
	unlock_and_leave(loop);
}

void parallel_for(struct pool *pool, size_t count, size_t most_threads, parallel_action *act, void *context)
{
	assert(most_threads > 0);
	size_t threads = count < most_threads ? count : most_threads;
	struct loop *loop = threads > 1 ? malloc(sizeof *loop + (threads - 1) * sizeof *loop->helpers) : NULL;
	if (!loop) {
		for (size_t index = 0; index < count; index++)
			act(context, index);
		return;
	}
	*loop = (struct loop){
		.act = act,
		.context = context,
		.count = count,
		.mutex = PTHREAD_MUTEX_INITIALIZER,
		.all_ended = PTHREAD_COND_INITIALIZER,
		.users = threads,
	};
	for (size_t i = 0; i < threads - 1; i++) {
		loop->helpers[i] = (struct helper){ .job.run = help, .loop = loop };
		pool_add(pool, &loop->helpers[i].job);
	}
	pthread_mutex_lock(&loop->mutex);
	take_rounds(loop);
	while (loop->ended < loop->count)
		pthread_cond_wait(&loop->all_ended, &loop->mutex);
	unlock_and_leave(loop);
}
