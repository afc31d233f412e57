#include "fs/locks/loss.h"

#include "core/container_of.h"
#include "fs/locks/fence.h"
#include "fs/locks/holders.h"
#include "fs/locks/keys.h"
#include "support/clock.h"
#include "support/log.h"

#include <errno.h>

struct condemned {
	struct sighting *processes;
	size_t count;
};

static int condemn(struct condemned *condemned, struct holder *holder)
{
	struct sighting *processes =
		reallocarray(condemned->processes, condemned->count + holder->locker_count + 1, sizeof *processes);
	if (!processes)
		return -ENOMEM;
	condemned->processes = processes;
	processes[condemned->count++] = holder->opener;
	for (size_t i = 0; i < holder->locker_count; i++)
		processes[condemned->count++] = holder->lockers[i].process;
	holder->killed = true;
	return 0;
}

static void kill_holders(struct lock_state *state)
{
	struct condemned condemned = { 0 };
	struct holder *holder;
	int result = 0;
	pthread_mutex_lock(&state->mutex);
	LIST_FOREACH(holder, &state->lost, lost_entry)
		if (!holder->killed && result == 0)
			result = condemn(&condemned, holder);
	pthread_mutex_unlock(&state->mutex);
	int killed = condemned.count ? process_kill_families(condemned.processes, condemned.count) : 0;
	if (result < 0 || killed < 0)
		log_error("cannot kill every holder of a lost lock, but they stay fenced: %s",
			  strerror(result < 0 ? -result : -killed));
	else if (killed > 0)
		log_warning("killed %d processes that had lost a lock (onlost=kill)", killed);
	free(condemned.processes);
}

static struct node *next_stale(struct lock_state *state)
{
	pthread_mutex_lock(&state->mutex);
	struct node *node = LIST_FIRST(&state->stale);
	if (node) {
		LIST_REMOVE(node, locks.stale_entry);
		node->locks.stale = false;
	}
	pthread_mutex_unlock(&state->mutex);
	return node;
}

/* Dirty pages are offered for write-back and refused, so none is left to reach the backing once the mark is gone.
 * If they cannot be dropped, the mark stays. */
static void drop_pages_and_mark(struct filesystem *filesystem, struct node *node)
{
	if (coherence_drop_pages(filesystem, node) == 0)
		node->locks.lost_marks--;
}

static void run_aftermath(struct job *job)
{
	struct lock_state *state = CONTAINER_OF(job, struct lock_state, aftermath);
	pthread_mutex_lock(&state->mutex);
	state->aftermath_queued = false;
	pthread_mutex_unlock(&state->mutex);
	if (state->filesystem->config->onlost == ONLOST_KILL)
		kill_holders(state);
	for (struct node *node; (node = next_stale(state));) {
		drop_pages_and_mark(state->filesystem, node);
		node_unref(state->filesystem, node);
	}
}

static void mark_stale(struct lock_state *state, struct node *node)
{
	if (!node->locks.stale) {
		node->locks.stale = true;
		node->locks.lost_marks++;
		node_ref(state->filesystem, node);
		LIST_INSERT_HEAD(&state->stale, node, locks.stale_entry);
	}
	if (!state->aftermath_queued) {
		state->aftermath_queued = true;
		state->aftermath.run = run_aftermath;
		pool_add(&state->pool, &state->aftermath);
	}
}

static void lose_lock(struct lock_state *state, const struct held_lock *held, const char *cause)
{
	struct holder *holder = holder_find(state, held->handle);
	if (!holder || holder->handle->locks.lost)
		return;
	struct node *node = holder->handle->node;
	holder->handle->locks.lost = true;
	node->locks.lost_marks++;
	state->lost_holders++;
	LIST_INSERT_HEAD(&state->lost, holder, lost_entry);
	mark_stale(state, node);

	char *path = node_volume_path(state->filesystem, node);
	log_error("lost the lock on %s held by pid %d: %s; it gets EIO until it closes the file",
		  path ? path : held->key, held->pid, cause);
	free(path);
}

static void lose_mapped_pages(void *context, struct node *node)
{
	struct lock_state *state = context;
	mark_stale(state, node);
	char *path = node_volume_path(state->filesystem, node);
	log_error("discarding any unwritten mapped pages of %s: another host may have locked it since",
		  path ? path : node->locks.key->text);
	free(path);
}

void loss_record(struct lock_state *state, const struct held_lock *held, const char *cause)
{
	pthread_mutex_lock(&state->mutex);
	if (held->handle)
		lose_lock(state, held, cause);
	else
		file_key_each_mapped(state, held->key, lose_mapped_pages, state);
	pthread_mutex_unlock(&state->mutex);
}

void loss_note_flush(struct lock_state *state, struct holder *holder)
{
	pthread_mutex_lock(&state->mutex);
	holder->flushed_ms = clock_now_ms();
	pthread_mutex_unlock(&state->mutex);
}

void loss_forget(struct lock_state *state, struct holder *holder)
{
	pthread_mutex_lock(&state->mutex);
	LIST_REMOVE(holder, lost_entry);
	state->lost_holders--;
	pthread_mutex_unlock(&state->mutex);
	fence_wake(state->filesystem);

	struct node *node = holder->handle->node;
	if (coherence_may_have_dirty_pages(node))
		drop_pages_and_mark(state->filesystem, node);
	else
		node->locks.lost_marks--;
}
