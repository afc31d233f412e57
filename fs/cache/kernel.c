#include "fs/cache/kernel.h"

#include "core/container_of.h"
#include "fs/cache/access.h"
#include "support/task.h"

#include <assert.h>
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

enum { DRAIN_POLL_US = 1000 };

void kernel_run(struct cache *cache, struct job *job)
{
	if (++cache->kernel.waiting_workers <= MOST_WAITING_WORKERS)
		job->run(job);
	else
		pool_add(cache->setup.pool, job);
	cache->kernel.waiting_workers--;
}

struct node_task {
	struct task task; /* only kernel_try_on uses more than its job */
	struct cache *cache;
	struct node *node;
	node_action *action;
	off_t end;
	atomic_bool is_decided; /* set by its end or by the end of the wait for it, whichever is first */
};

static struct node_task *node_task_new(struct cache *cache, struct node *node, node_action *action, off_t end)
{
	struct node_task *work = malloc(sizeof *work);
	if (!work)
		return NULL;
	*work = (struct node_task){ .cache = cache, .node = node, .action = action, .end = end };
	node_ref(cache->setup.tree, node);
	return work;
}

static void act_and_free(struct job *job)
{
	struct node_task *work = CONTAINER_OF(job, struct node_task, task.job);
	work->action(work->cache, work->node, work->end);
	node_unref(work->cache->setup.tree, work->node);
	free(work);
}

int kernel_run_on(struct cache *cache, struct node *node, node_action *action, off_t end)
{
	struct node_task *work = node_task_new(cache, node, action, end);
	if (!work)
		return -ENOMEM;
	work->task.job.run = act_and_free;
	kernel_run(cache, &work->task.job);
	return 0;
}

int kernel_queue_on(struct cache *cache, struct node *node, node_action *action, off_t end)
{
	struct node_task *work = node_task_new(cache, node, action, end);
	if (!work)
		return -ENOMEM;
	work->task.job.run = act_and_free;
	pool_add(cache->setup.pool, &work->task.job);
	return 0;
}

static void act_and_count(struct task *task)
{
	struct node_task *work = CONTAINER_OF(task, struct node_task, task);
	work->action(work->cache, work->node, work->end);
	bool was_overdue = atomic_exchange(&work->is_decided, true);
	if (was_overdue)
		cached_node_of(work->node)->overdue_tasks--;
	node_unref(work->cache->setup.tree, work->node);
}

/* The count rises first, so that the task's end cannot take it below zero. */
static void count_as_overdue(struct node_task *work, struct node *node)
{
	cached_node_of(node)->overdue_tasks++;
	bool has_just_ended = atomic_exchange(&work->is_decided, true);
	if (has_just_ended)
		cached_node_of(node)->overdue_tasks--;
}

bool kernel_try_on(struct cache *cache, struct node *node, node_action *action, off_t end, int64_t patience_ms)
{
	if (cached_node_of(node)->overdue_tasks >= MOST_OVERDUE_TASKS)
		return false;
	struct node_task *work = node_task_new(cache, node, action, end);
	if (!work)
		return false;
	task_start(&work->task, cache->setup.pool, act_and_count);
	bool ended = task_await(&work->task, patience_ms);
	if (!ended)
		count_as_overdue(work, node);
	task_detach(&work->task);
	return ended;
}

/* This counts first and reads the phase second. kernel_drain comes after the phase has changed, so it sees each call
 * that has seen the old one. */
int kernel_enter(struct cache *cache)
{
	cache->kernel.calls++;
	if (*cache->setup.phase < MOUNT_RELEASING)
		return 0;
	kernel_leave(cache);
	return -ENOTCONN;
}

void kernel_leave(struct cache *cache)
{
	assert(cache->kernel.calls > 0);
	cache->kernel.calls--;
}

void kernel_drain(struct cache *cache)
{
	assert(*cache->setup.phase >= MOUNT_RELEASING);
	while (cache->kernel.calls > 0)
		usleep(DRAIN_POLL_US);
}

bool kernel_is_connected(const struct cache *cache)
{
	struct pollfd device = { .fd = fuse_session_fd(cache->kernel.session) };
	return poll(&device, 1, 0) == 0;
}

static int invalidate(struct cache *cache, struct node *node, off_t offset, off_t length)
{
	int r = kernel_enter(cache);
	if (r < 0)
		return r;
	r = fuse_lowlevel_notify_inval_inode(cache->kernel.session, node_id(cache->setup.tree, node), offset, length);
	kernel_leave(cache);
	bool was_forgotten = r == -ENOENT;
	bool was_unmounted = r == -ENODEV || r == -EINVAL; /* by the kernel's version; a last close can race it */
	return was_forgotten || was_unmounted ? 0 : r;
}

void kernel_drop_attributes(struct cache *cache, struct node *node)
{
	access_forget(cache, node);
	(void)invalidate(cache, node, -1, 0); /* it fails only once the mount has ended */
}

int kernel_invalidate(struct cache *cache, struct node *node, off_t end)
{
	assert(end >= 0);
	return invalidate(cache, node, 0, end);
}

int kernel_invalidate_range(struct cache *cache, struct node *node, off_t offset, off_t length)
{
	assert(offset >= 0 && length >= 0);
	return invalidate(cache, node, offset, length);
}
