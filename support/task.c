#include "support/task.h"

#include "core/container_of.h"
#include "support/clock.h"

#include <assert.h>

/* Sets one of the two flags. Whoever sets the second frees the task. */
static void let_go(struct task *task, bool *flag)
{
	pthread_mutex_lock(&task->mutex);
	assert(!*flag);
	*flag = true;
	bool unused = task->ended && task->detached;
	pthread_cond_signal(&task->changed);
	pthread_mutex_unlock(&task->mutex);
	if (unused)
		free(task);
}

static void run_task(struct job *job)
{
	struct task *task = CONTAINER_OF(job, struct task, job);
	task->run(task);
	let_go(task, &task->ended);
}

void task_start(struct task *task, struct pool *pool, void (*run)(struct task *task))
{
	*task = (struct task){
		.job.run = run_task,
		.run = run,
		.mutex = PTHREAD_MUTEX_INITIALIZER,
		.changed = PTHREAD_COND_INITIALIZER,
	};
	pool_add(pool, &task->job);
}

bool task_await(struct task *task, int64_t patience_ms)
{
	assert(patience_ms >= 0);
	struct timespec deadline = clock_deadline(CLOCK_MONOTONIC, patience_ms);
	pthread_mutex_lock(&task->mutex);
	int error = 0;
	while (!task->ended && error == 0)
		error = pthread_cond_clockwait(&task->changed, &task->mutex, CLOCK_MONOTONIC, &deadline);
	bool ended = task->ended;
	pthread_mutex_unlock(&task->mutex);
	return ended;
}

void task_detach(struct task *task)
{
	let_go(task, &task->detached);
}
