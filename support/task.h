/* A job whose starter waits for it only so long. It runs to its end all the same. */
#pragma once

#include "support/pool.h"

#include <stdint.h>

/* The first member of a structure from malloc, which is freed once the task has ended and is detached. */
struct task {
	struct job job;
	void (*run)(struct task *task);

	pthread_mutex_t mutex; /* guards the rest; no other lock is taken under it */
	pthread_cond_t changed;
	bool ended, detached;
};

void task_start(struct task *task, struct pool *pool, void (*run)(struct task *task));
/* Returns whether it has ended. If so, its results may be read until task_detach. */
bool task_await(struct task *task, int64_t patience_ms);
/* The starter's last use of it. */
void task_detach(struct task *task);
