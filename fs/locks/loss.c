#include "fs/locks/loss.h"

#include "core/container_of.h"
#include "fs/cache/coherent.h"
#include "fs/cache/pages.h"
#include "fs/locks/fence.h"
#include "fs/locks/holders.h"
#include "fs/locks/keys.h"
#include "support/clock.h"
#include "support/log.h"
#include "support/syscall.h"

#include <assert.h>

static void report_kill(int result)
{
	if (result < 0)
		log_error("cannot kill every holder of a lost lock, but they stay fenced: %s", strerror(-result));
	else if (result > 0)
		log_warning("killed %d processes that had lost a lock (onlost=kill)", result);
}

struct family_kill {
	struct job job;
	struct process_id head;
};

static void kill_family(struct job *job)
{
	struct family_kill *work = CONTAINER_OF(job, struct family_kill, job);
	report_kill(process_kill_families(&work->head, 1));
	free(work);
}

/* Each has a job of its own, as a process that is in execve keeps its killer waiting. */
static void start_kill(struct locks *locks, struct process_id head)
{
	struct family_kill *work = malloc(sizeof *work);
	if (!work) {
		report_kill(process_kill_families(&head, 1));
		return;
	}
	*work = (struct family_kill){ .job.run = kill_family, .head = head };
	pool_add(&locks->kill_pool, &work->job);
}

static void kill_holders(struct job *job)
{
	struct locks *locks = CONTAINER_OF(job, struct locks, kill_job);
	struct process_list list = { 0 };
	int r = 0;
	struct holder *holder;
	pthread_mutex_lock(&locks->mutex);
	locks->kill_queued = false;
	LIST_FOREACH(holder, &locks->lost, lost_entry) {
		int listed = holder->killed ? 0 : holder_list_processes(holder, &list);
		holder->killed = listed == 0;
		r = first_error(r, listed);
	}
	pthread_mutex_unlock(&locks->mutex);

	report_kill(r);
	for (size_t i = 0; i < list.count; i++)
		start_kill(locks, list.processes[i]);
	free(list.processes);
}

/* Dirty pages are offered for write-back and refused, so none is left to reach the backing once the mark is gone.
 * If they cannot be dropped, the mark stays. */
static void drop_pages_and_mark(struct locks *locks, struct node *node)
{
	if (pages_drop(locks->cache, node) == 0)
		node_locks_of(node)->lost_marks--;
}

/* The job is queued again before it begins on a file, so that one that hangs holds up no other. */
static void drop_next_stale(struct job *job)
{
	struct locks *locks = CONTAINER_OF(job, struct locks, drop_job);
	pthread_mutex_lock(&locks->mutex);
	struct locked_node *stale = LIST_FIRST(&locks->stale);
	assert(stale);
	LIST_REMOVE(stale, locks.stale_entry);
	stale->locks.stale = false;
	locks->drop_queued = !LIST_EMPTY(&locks->stale);
	if (locks->drop_queued)
		pool_add(locks->cache->setup.pool, job);
	pthread_mutex_unlock(&locks->mutex);

	drop_pages_and_mark(locks, node_of_locked(stale));
	node_unref(locks->tree, node_of_locked(stale));
}

/* This and the next three need the mutex. */
static void mark_stale(struct locks *locks, struct node *node)
{
	struct locked_node *locked = (struct locked_node *)node;
	if (locked->locks.stale || is_coherent(node)) /* the loss of its token takes such a file's pages back */
		return;
	locked->locks.stale = true;
	locked->locks.lost_marks++;
	node_ref(locks->tree, node);
	LIST_INSERT_HEAD(&locks->stale, locked, locks.stale_entry);
	if (locks->drop_queued)
		return;
	locks->drop_queued = true;
	locks->drop_job.run = drop_next_stale;
	pool_add(locks->cache->setup.pool, &locks->drop_job);
}

static void queue_kill(struct locks *locks)
{
	if (locks->config->onlost != ONLOST_KILL || locks->kill_queued)
		return;
	locks->kill_queued = true;
	locks->kill_job.run = kill_holders;
	pool_add(&locks->kill_pool, &locks->kill_job);
}

static void lose_lock(struct locks *locks, const struct held_lock *held, const char *cause)
{
	struct holder *holder = holder_find(locks, held->handle);
	if (!holder || handle_locks_of(holder->handle)->lost)
		return;
	struct node *node = holder->handle->node;
	handle_locks_of(holder->handle)->lost = true;
	node_locks_of(node)->lost_marks++;
	locks->lost_holders++;
	LIST_INSERT_HEAD(&locks->lost, holder, lost_entry);
	queue_kill(locks);
	mark_stale(locks, node);

	char *path = node_volume_path(locks->tree, node);
	log_error("lost the lock on %s held by pid %d: %s; it gets EIO until it closes the file",
		  path ? path : held->key, held->pid, cause);
	free(path);
}

static void lose_mapped_pages(void *context, struct node *node)
{
	struct locks *locks = context;
	mark_stale(locks, node);
	char *path = node_volume_path(locks->tree, node);
	log_error("discarding any unwritten mapped pages of %s: another host may have locked it since",
		  path ? path : node_locks_of(node)->key->text);
	free(path);
}

void loss_record(struct locks *locks, const struct held_lock *held, const char *cause)
{
	pthread_mutex_lock(&locks->mutex);
	if (held->handle)
		lose_lock(locks, held, cause);
	else
		file_key_each_mapped(locks, held->key, lose_mapped_pages, locks);
	pthread_mutex_unlock(&locks->mutex);
}

void loss_note_flush(struct locks *locks, struct holder *holder)
{
	pthread_mutex_lock(&locks->mutex);
	holder->flushed_ms = clock_now_ms();
	pthread_mutex_unlock(&locks->mutex);
}

void loss_forget(struct locks *locks, struct holder *holder)
{
	assert(handle_locks_of(holder->handle)->lost);
	pthread_mutex_lock(&locks->mutex);
	LIST_REMOVE(holder, lost_entry);
	locks->lost_holders--;
	pthread_mutex_unlock(&locks->mutex);
	fence_wake(locks);

	struct node *node = holder->handle->node;
	if (pages_may_be_dirty(node))
		drop_pages_and_mark(locks, node);
	else
		node_locks_of(node)->lost_marks--;
}
