#include "fs/locks/holders.h"

#include "core/text.h"
#include "support/clock.h"

#include <errno.h>

struct holder *holder_find(struct lock_state *state, uint64_t id)
{
	struct holder *holder;
	HASH_FIND(hh, state->holders, &id, sizeof id, holder);
	return holder;
}

static struct holder *add_holder(struct lock_state *state, struct handle *handle, struct sighting opener)
{
	struct holder *holder = malloc(sizeof *holder);
	if (!holder)
		return NULL;
	*holder = (struct holder){
		.id = handle->id, .filesystem = state->filesystem, .handle = handle, .opener = opener
	};
	HASH_ADD(hh, state->holders, id, sizeof holder->id, holder);
	if (!HASH_ADDED(holder)) {
		free(holder);
		return NULL;
	}
	LIST_INSERT_HEAD(&handle->node->locks.holders, holder, node_entry);
	handle->locks.holder = holder;
	return holder;
}

/* A shell that runs `flock 9` in a loop would otherwise add a locker each time. */
static int make_room(struct holder *holder)
{
	size_t kept = 0;
	for (size_t i = 0; i < holder->locker_count; i++)
		if (process_exists(holder->lockers[i].process.pid))
			holder->lockers[kept++] = holder->lockers[i];
	holder->locker_count = kept;
	struct locker *lockers = reallocarray(holder->lockers, 2 * kept + 1, sizeof *lockers);
	if (!lockers)
		return -ENOMEM;
	holder->lockers = lockers;
	holder->locker_capacity = 2 * kept + 1;
	return 0;
}

static int note_locker(struct holder *holder, struct sighting process, uint64_t owner)
{
	for (size_t i = holder->locker_count; i-- > 0;)
		if (holder->lockers[i].process.pid == process.pid && holder->lockers[i].owner == owner) {
			holder->lockers[i].process = process;
			return 0;
		}
	if (holder->locker_count == holder->locker_capacity && make_room(holder) < 0)
		return -ENOMEM;
	holder->lockers[holder->locker_count++] = (struct locker){ .process = process, .owner = owner };
	return 0;
}

int holder_claim(struct lock_state *state, struct handle *handle, int32_t pid, uint64_t owner)
{
	struct sighting locker = { pid, clock_now_ms() }, opener = handle->locks.opener;
	if (!handle->locks.holder && opener.pid != pid)
		opener.pid = process_of_thread(opener.pid);

	pthread_mutex_lock(&state->mutex);
	struct holder *holder = handle->locks.holder ? handle->locks.holder : add_holder(state, handle, opener);
	int result = !holder ? -ENOMEM : handle->node->locks.undoing ? -EIO : note_locker(holder, locker, owner);
	if (result == 0)
		handle->node->locks.claims++;
	pthread_mutex_unlock(&state->mutex);
	return result;
}

void holder_drop_claim(struct lock_state *state, struct node *node)
{
	pthread_mutex_lock(&state->mutex);
	node->locks.claims--;
	node->locks.undoing = false;
	pthread_mutex_unlock(&state->mutex);
}

bool holder_reserve_undo(struct lock_state *state, struct node *node)
{
	pthread_mutex_lock(&state->mutex);
	bool alone = node->locks.undoing = node->locks.claims == 1;
	pthread_mutex_unlock(&state->mutex);
	return alone;
}

void holder_retire(struct lock_state *state, struct holder *holder)
{
	pthread_mutex_lock(&state->mutex);
	HASH_DEL(state->holders, holder);
	LIST_REMOVE(holder, node_entry);
	pthread_mutex_unlock(&state->mutex);
}

void holder_free(struct holder *holder)
{
	free(holder->lockers);
	free(holder);
}

static bool is_locked_by(const struct node *node, uint64_t owner)
{
	const struct holder *holder;
	LIST_FOREACH(holder, &node->locks.holders, node_entry)
		for (size_t i = 0; i < holder->locker_count; i++)
			if (holder->lockers[i].owner == owner)
				return true;
	return false;
}

bool holder_has_successor(struct lock_state *state, struct node *node, uint64_t owner)
{
	bool found = false;
	pthread_mutex_lock(&state->mutex);
	const struct file_key *key = node->locks.key; /* an earlier handle's release may just have taken it */
	for (struct node *other = key ? LIST_FIRST(&key->nodes) : NULL; other;
	     other = LIST_NEXT(other, locks.key_entry))
		found = found || (other != node && is_locked_by(other, owner));
	pthread_mutex_unlock(&state->mutex);
	return found && !node_has_name(state->filesystem, node);
}

static const char *command_of(struct holder *holder, int32_t pid)
{
	for (size_t i = holder->locker_count; i-- > 0;) {
		struct locker *locker = &holder->lockers[i];
		if (locker->process.pid != pid)
			continue;
		if (!locker->command[0])
			process_command(pid, locker->command, sizeof locker->command);
		return locker->command;
	}
	return "";
}

void holder_describe(struct lock_state *state, uint64_t id, int32_t pid, struct label_buffer *label)
{
	pthread_mutex_lock(&state->mutex);
	struct holder *holder = holder_find(state, id);
	char *path = holder ? node_volume_path(state->filesystem, holder->handle->node) : NULL;
	text_escape(label->command, sizeof label->command, holder ? command_of(holder, pid) : "");
	pthread_mutex_unlock(&state->mutex);
	text_escape(label->path, sizeof label->path, path ? path : "");
	free(path);
}

bool holder_covers(const struct holder *holder, const struct lineage *lineage)
{
	for (size_t i = 0; i < holder->locker_count; i++)
		if (lineage_includes(lineage, holder->lockers[i].process))
			return true;
	return lineage_includes(lineage, holder->opener);
}
