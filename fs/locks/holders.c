#include "fs/locks/holders.h"

#include "core/text.h"
#include "fs/locks/kill_list.h"
#include "support/clock.h"

#include <assert.h>
#include <errno.h>

enum { FEW_LOCKERS = 4 };

struct pid_lockers {
	int32_t pid;
	LIST_HEAD(, locker) list;
	UT_hash_handle hh;
};

/* The static functions need the mutex. */

static struct pid_lockers *find_pid(struct locks *locks, int32_t pid)
{
	struct pid_lockers *found;
	HASH_FIND(hh, locks->lockers_by_pid, &pid, sizeof pid, found);
	return found;
}

static struct pid_lockers *get_pid(struct locks *locks, int32_t pid)
{
	struct pid_lockers *same_pid = find_pid(locks, pid);
	if (same_pid)
		return same_pid;
	same_pid = calloc(1, sizeof *same_pid);
	if (!same_pid)
		return NULL;
	same_pid->pid = pid;
	HASH_ADD(hh, locks->lockers_by_pid, pid, sizeof pid, same_pid);
	if (HASH_ADDED(same_pid))
		return same_pid;
	free(same_pid);
	return NULL;
}

static int add_locker(struct holder *holder, struct locker wanted)
{
	struct locker *locker = malloc(sizeof *locker);
	if (!locker)
		return -ENOMEM;
	*locker = wanted;
	locker->holder = holder;
	locker->same_pid = get_pid(holder->locks, wanted.process.pid);
	if (!locker->same_pid) {
		free(locker);
		return -ENOMEM;
	}
	LIST_INSERT_HEAD(&locker->same_pid->list, locker, pid_entry);
	LIST_INSERT_HEAD(&holder->lockers, locker, holder_entry);
	holder->locker_count++;
	return 0;
}

static void remove_locker(struct locker *locker)
{
	struct holder *holder = locker->holder;
	if (locker->kill_list_place)
		kill_list_remove(holder->locks->kill_list, &locker->kill_list_place);
	LIST_REMOVE(locker, holder_entry);
	LIST_REMOVE(locker, pid_entry);
	holder->locker_count--;
	if (LIST_EMPTY(&locker->same_pid->list)) {
		HASH_DEL(holder->locks->lockers_by_pid, locker->same_pid);
		free(locker->same_pid);
	}
	free(locker);
}

/* A shell that runs `flock 9` in a loop would otherwise add a locker each time. */
static void forget_ended_lockers(struct holder *holder)
{
	for (struct locker *locker = LIST_FIRST(&holder->lockers), *next; locker; locker = next) {
		next = LIST_NEXT(locker, holder_entry);
		if (!process_exists(locker->process.pid))
			remove_locker(locker);
	}
	holder->prune_at = 2 * holder->locker_count + FEW_LOCKERS;
}

static int note_locker(struct holder *holder, struct process_id process, uint64_t owner)
{
	struct locker *locker;
	LIST_FOREACH(locker, &holder->lockers, holder_entry) {
		if (!locker->is_opener && locker->process.pid == process.pid && locker->owner == owner) {
			locker->process = process;
			return 0;
		}
	}
	if (holder->locker_count >= holder->prune_at)
		forget_ended_lockers(holder);
	return add_locker(holder, (struct locker){ .process = process, .owner = owner });
}

static struct holder *add_holder(struct locks *locks, struct handle *handle, struct process_id opener)
{
	struct holder *holder = malloc(sizeof *holder);
	if (!holder)
		return NULL;
	*holder = (struct holder){ .id = handle->id, .locks = locks, .handle = handle, .prune_at = FEW_LOCKERS };
	if (add_locker(holder, (struct locker){ .process = opener, .is_opener = true }) < 0) {
		free(holder);
		return NULL;
	}
	HASH_ADD(hh, locks->holders, id, sizeof holder->id, holder);
	if (!HASH_ADDED(holder)) {
		remove_locker(LIST_FIRST(&holder->lockers));
		free(holder);
		return NULL;
	}
	LIST_INSERT_HEAD(&node_locks_of(handle->node)->holders, holder, node_entry);
	handle_locks_of(handle)->holder = holder;
	return holder;
}

static bool is_locked_by(const struct locked_node *node, uint64_t owner)
{
	const struct holder *holder;
	const struct locker *locker;
	LIST_FOREACH(holder, &node->locks.holders, node_entry)
		LIST_FOREACH(locker, &holder->lockers, holder_entry)
			if (!locker->is_opener && locker->owner == owner)
				return true;
	return false;
}

static bool shares_key_and_owner(struct node *node, uint64_t owner)
{
	const struct file_key *key = node_locks_of(node)->key;
	if (!key)
		return false; /* an earlier handle's release has just taken it */
	struct locked_node *other;
	LIST_FOREACH(other, &key->nodes, locks.key_entry)
		if (node_of_locked(other) != node && other->locks.owner_mask == node_locks_of(node)->owner_mask &&
		    is_locked_by(other, owner))
			return true;
	return false;
}

static const char *command_of(struct holder *holder, int32_t pid)
{
	struct locker *locker;
	LIST_FOREACH(locker, &holder->lockers, holder_entry) {
		if (locker->is_opener || locker->process.pid != pid)
			continue;
		if (!locker->command[0])
			process_command(pid, locker->command, sizeof locker->command);
		return locker->command;
	}
	return "";
}

struct holder *holder_find(struct locks *locks, uint64_t id)
{
	struct holder *holder;
	HASH_FIND(hh, locks->holders, &id, sizeof id, holder);
	return holder;
}

int holder_note_locker(struct locks *locks, struct handle *handle, int32_t pid, uint64_t owner)
{
	struct handle_locks *own = handle_locks_of(handle);
	struct process_id locker = { pid, clock_now_ms() };
	struct process_id opener = own->opener;
	if (!own->holder && opener.pid != pid)
		opener.pid = process_of_thread(opener.pid);

	pthread_mutex_lock(&locks->mutex);
	struct holder *holder = own->holder ? own->holder : add_holder(locks, handle, opener);
	int r = holder ? note_locker(holder, locker, owner) : -ENOMEM;
	pthread_mutex_unlock(&locks->mutex);
	return r;
}

void holder_retire(struct locks *locks, struct holder *holder)
{
	pthread_mutex_lock(&locks->mutex);
	assert(holder_find(locks, holder->id) == holder);
	HASH_DEL(locks->holders, holder);
	LIST_REMOVE(holder, node_entry);
	while (!LIST_EMPTY(&holder->lockers))
		remove_locker(LIST_FIRST(&holder->lockers));
	handle_locks_of(holder->handle)->holder = NULL;
	pthread_mutex_unlock(&locks->mutex);
}

bool holder_has_successor(struct locks *locks, struct node *node, uint64_t owner)
{
	pthread_mutex_lock(&locks->mutex);
	bool shares = shares_key_and_owner(node, owner);
	pthread_mutex_unlock(&locks->mutex);
	return shares && !node_has_name(locks->tree, node);
}

void holder_describe(struct locks *locks, uint64_t id, int32_t pid, struct label_buffer *label)
{
	pthread_mutex_lock(&locks->mutex);
	struct holder *holder = holder_find(locks, id);
	char *path = holder ? node_volume_path(locks->tree, holder->handle->node) : NULL;
	text_escape(label->command, sizeof label->command, holder ? command_of(holder, pid) : "");
	pthread_mutex_unlock(&locks->mutex);
	text_escape(label->path, sizeof label->path, path ? path : "");
	free(path);
}

/* The list has room. Of two with one pid, the one seen later is the one that can still be alive. */
static void add_process(struct process_list *list, struct process_id process)
{
	size_t i = 0;
	while (i < list->count && list->processes[i].pid != process.pid)
		i++;
	if (i == list->count)
		list->processes[list->count++] = process;
	else if (list->processes[i].seen_ms < process.seen_ms)
		list->processes[i] = process;
}

int holder_list_processes(const struct holder *holder, struct process_list *list)
{
	struct process_id *processes =
		reallocarray(list->processes, list->count + holder->locker_count + 1, sizeof *processes);
	if (!processes)
		return -ENOMEM;
	list->processes = processes;
	const struct locker *locker;
	LIST_FOREACH(locker, &holder->lockers, holder_entry)
		add_process(list, locker->process);
	return 0;
}

bool holder_covers(const struct holder *holder, const struct lineage *lineage)
{
	const struct locker *locker;
	LIST_FOREACH(locker, &holder->lockers, holder_entry)
		for (size_t i = 0; i < lineage->count; i++)
			if (ancestor_is(lineage->ancestors[i], locker->process))
				return true;
	return false;
}

bool holders_find_covering(struct locks *locks, const struct lineage *lineage,
			   bool (*visit)(void *context, struct holder *holder), void *context)
{
	for (size_t i = 0; i < lineage->count; i++) {
		struct pid_lockers *same_pid = find_pid(locks, lineage->ancestors[i].pid);
		if (!same_pid)
			continue;
		struct locker *locker;
		LIST_FOREACH(locker, &same_pid->list, pid_entry)
			if (ancestor_is(lineage->ancestors[i], locker->process) && visit(context, locker->holder))
				return true;
	}
	return false;
}
