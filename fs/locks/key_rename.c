/* With path keys, a rename moves this mount's locks to the new name. Renames wait for each other only if a name of one
 * is at or below a name of the other. */
#include "core/key.h"
#include "fs/locks/keys.h"

#include <errno.h>
#include <stdio.h>

/* One key's nodes, on their way to another. */
struct transfer {
	struct file_key *from, *to;
	size_t node_count;
};

struct renaming {
	struct key_move move;
	const struct path_rename *paths;
	struct transfer *transfers; /* made ready before the backing's rename, after which nothing may fail */
	size_t transfer_count;
};

/* The functions down to hold_calls_back need the mutex. */

static int plan_transfer(struct renaming *renaming, struct file_key *key, const char *from, const char *to)
{
	struct transfer *transfers = reallocarray(renaming->transfers, renaming->transfer_count + 1, sizeof *transfers);
	if (!transfers)
		return -ENOMEM;
	renaming->transfers = transfers;
	char *text;
	if (asprintf(&text, "%s%s", to, key->text + strlen(from)) < 0)
		return -ENOMEM;
	struct file_key *target = file_key_get(renaming->move.locks, text);
	if (!target)
		return -ENOMEM;
	key->references++;
	transfers[renaming->transfer_count++] = (struct transfer){ .from = key, .to = target };
	return 0;
}

/* The targets join the table meanwhile, but have no nodes. */
static int plan_transfers(struct renaming *renaming, const char *from, const char *to)
{
	struct locks *locks = renaming->move.locks;
	if (!renaming->paths->directory) {
		struct file_key *key = file_key_find(locks, from);
		return key && !LIST_EMPTY(&key->nodes) ? plan_transfer(renaming, key, from, to) : 0;
	}
	for (struct file_key *key = locks->keys; key; key = key->hh.next) {
		if (LIST_EMPTY(&key->nodes) || !key_is_within(key->text, from))
			continue;
		int r = plan_transfer(renaming, key, from, to);
		if (r < 0)
			return r;
	}
	return 0;
}

static bool is_being_submitted(const struct renaming *renaming, const char *name)
{
	struct locks *locks = renaming->move.locks;
	if (!renaming->paths->directory) {
		const struct file_key *key = file_key_find(locks, name);
		return key && key->submitting;
	}
	for (const struct file_key *key = locks->keys; key; key = key->hh.next)
		if (key->submitting && key_is_within(key->text, name))
			return true;
	return false;
}

static bool meets_another_rename(const struct locks *locks, const char *name)
{
	const struct key_move *other;
	LIST_FOREACH(other, &locks->moves, entry)
		if (key_is_within(other->keys.from, name) || key_is_within(other->keys.to, name))
			return true;
	return file_key_is_moving(locks, name);
}

/* In an exchange a key both gives and gets nodes. New ones go in front, so it gives those at the back. */
static void move_nodes(struct renaming *renaming)
{
	struct transfer *end = renaming->transfers + renaming->transfer_count;
	struct locked_node *node;
	for (struct transfer *transfer = renaming->transfers; transfer < end; transfer++)
		LIST_FOREACH(node, &transfer->from->nodes, locks.key_entry)
			transfer->node_count++;
	for (struct transfer *transfer = renaming->transfers; transfer < end; transfer++) {
		for (; transfer->node_count > 0; transfer->node_count--) {
			node = LIST_FIRST(&transfer->from->nodes);
			while (LIST_NEXT(node, locks.key_entry))
				node = LIST_NEXT(node, locks.key_entry);
			file_key_assign(renaming->move.locks, node_of_locked(node), transfer->to);
		}
	}
}

/* Follow it with let_calls_go, whatever it returns. */
static int hold_calls_back(struct renaming *renaming)
{
	struct locks *locks = renaming->move.locks;
	const char *from = renaming->move.keys.from, *to = renaming->move.keys.to;
	pthread_mutex_lock(&locks->mutex);
	while (meets_another_rename(locks, from) || meets_another_rename(locks, to))
		pthread_cond_wait(&locks->keys_changed, &locks->mutex);
	LIST_INSERT_HEAD(&locks->moves, &renaming->move, entry);
	while (is_being_submitted(renaming, from) || is_being_submitted(renaming, to))
		pthread_cond_wait(&locks->keys_changed, &locks->mutex);
	int r = plan_transfers(renaming, from, to);
	if (r == 0 && renaming->paths->exchange)
		r = plan_transfers(renaming, to, from);
	pthread_mutex_unlock(&locks->mutex);
	return r;
}

static void let_calls_go(struct renaming *renaming, bool renamed)
{
	struct locks *locks = renaming->move.locks;
	pthread_mutex_lock(&locks->mutex);
	if (renamed && renaming->transfers)
		move_nodes(renaming);
	for (size_t i = 0; i < renaming->transfer_count; i++) {
		file_key_put(locks, renaming->transfers[i].from);
		file_key_put(locks, renaming->transfers[i].to);
	}
	LIST_REMOVE(&renaming->move, entry);
	pthread_cond_broadcast(&locks->keys_changed);
	pthread_mutex_unlock(&locks->mutex);
	free(renaming->transfers);
}

static int perform(void *context)
{
	struct renaming *renaming = context;
	return renaming->paths->perform(renaming->paths->context, &renaming->move);
}

static int rename_keys(struct locks *locks, const struct path_rename *paths, const char *from, const char *to)
{
	struct renaming renaming = { .move.locks = locks, .paths = paths };
	renaming.move.keys = (struct key_rename){
		.from = from,
		.to = to,
		.directory = paths->directory,
		.exchange = paths->exchange,
		.perform = perform,
		.context = &renaming,
	};
	int r = hold_calls_back(&renaming);
	if (r == 0)
		r = lock_client_rename(locks->client, &renaming.move.keys);
	let_calls_go(&renaming, r == 0);
	return r;
}

int locks_rename(struct locks *locks, const struct path_rename *paths)
{
	char *from = file_key_for_path(locks->config, paths->from);
	char *to = file_key_for_path(locks->config, paths->to);
	int r = from && to ? rename_keys(locks, paths, from, to) : -ENOMEM;
	free(from);
	free(to);
	return r;
}

bool locks_rename_is_guarded(const struct key_move *move)
{
	return lock_client_rename_holds_guard(move->locks->client, &move->keys);
}
