/* With path keys, a rename moves this mount's locks to the new name. */
#include "core/key.h"
#include "fs/locks/keys.h"

#include <errno.h>
#include <stdio.h>

struct key_move {
	struct file_key *from, *to;
	size_t node_count;
};

struct renaming {
	struct lock_state *state;
	struct key_rename keys;
	struct key_move *moves; /* made ready before the backing's rename, after which nothing may fail */
	size_t move_count;
};

static int plan_move(struct renaming *renaming, struct file_key *key, const char *from, const char *to)
{
	struct key_move *moves = reallocarray(renaming->moves, renaming->move_count + 1, sizeof *moves);
	if (!moves)
		return -ENOMEM;
	renaming->moves = moves;
	char *text;
	if (asprintf(&text, "%s%s", to, key->text + strlen(from)) < 0)
		return -ENOMEM;
	struct file_key *target = file_key_get(renaming->state, text);
	if (!target)
		return -ENOMEM;
	key->references++;
	moves[renaming->move_count++] = (struct key_move){ .from = key, .to = target };
	return 0;
}

/* The targets join the table meanwhile, but have no nodes. */
static int plan_moves(struct renaming *renaming, const char *from, const char *to)
{
	struct lock_state *state = renaming->state;
	if (!renaming->keys.directory) {
		struct file_key *key = file_key_find(state, from);
		return key && !LIST_EMPTY(&key->nodes) ? plan_move(renaming, key, from, to) : 0;
	}
	int result = 0;
	for (struct file_key *key = state->keys; key && result == 0; key = key->hh.next)
		if (!LIST_EMPTY(&key->nodes) && key_is_within(key->text, from))
			result = plan_move(renaming, key, from, to);
	return result;
}

static bool is_being_submitted(const struct renaming *renaming, const char *name)
{
	struct lock_state *state = renaming->state;
	if (!renaming->keys.directory) {
		const struct file_key *key = file_key_find(state, name);
		return key && key->submitting;
	}
	for (const struct file_key *key = state->keys; key; key = key->hh.next)
		if (key->submitting && key_is_within(key->text, name))
			return true;
	return false;
}

static int hold_calls_back(struct renaming *renaming)
{
	struct lock_state *state = renaming->state;
	const char *from = renaming->keys.from, *to = renaming->keys.to;
	pthread_mutex_lock(&state->mutex);
	state->moving[0] = from;
	state->moving[1] = to;
	while (is_being_submitted(renaming, from) || is_being_submitted(renaming, to))
		pthread_cond_wait(&state->calls_changed, &state->mutex);
	int result = plan_moves(renaming, from, to);
	if (result == 0 && renaming->keys.exchange)
		result = plan_moves(renaming, to, from);
	pthread_mutex_unlock(&state->mutex);
	return result;
}

/* In an exchange a key both gives and gets nodes. New ones go in front, so it gives those at the back. */
static void move_nodes(struct renaming *renaming)
{
	struct node *node;
	for (struct key_move *move = renaming->moves; move < renaming->moves + renaming->move_count; move++)
		LIST_FOREACH(node, &move->from->nodes, locks.key_entry)
			move->node_count++;
	for (struct key_move *move = renaming->moves; move < renaming->moves + renaming->move_count; move++)
		for (; move->node_count > 0; move->node_count--) {
			node = LIST_FIRST(&move->from->nodes);
			while (LIST_NEXT(node, locks.key_entry))
				node = LIST_NEXT(node, locks.key_entry);
			file_key_assign(renaming->state, node, move->to);
		}
}

static void let_calls_go(struct renaming *renaming, bool renamed)
{
	struct lock_state *state = renaming->state;
	pthread_mutex_lock(&state->mutex);
	if (renamed && renaming->moves)
		move_nodes(renaming);
	for (size_t i = 0; i < renaming->move_count; i++) {
		file_key_put(state, renaming->moves[i].from);
		file_key_put(state, renaming->moves[i].to);
	}
	renaming->move_count = 0;
	state->moving[0] = state->moving[1] = NULL;
	pthread_cond_broadcast(&state->calls_changed);
	pthread_mutex_unlock(&state->mutex);
}

static int rename_alone(struct renaming *renaming)
{
	struct lock_state *state = renaming->state;
	pthread_mutex_lock(&state->renaming);
	int result = hold_calls_back(renaming);
	if (result == 0)
		result = lock_client_rename(state->filesystem->locks.client, &renaming->keys);
	let_calls_go(renaming, result == 0);
	pthread_mutex_unlock(&state->renaming);
	return result;
}

int locks_rename(struct filesystem *filesystem, const struct key_rename *paths)
{
	char *from = key_for_path(filesystem->config->volume, paths->from);
	char *to = key_for_path(filesystem->config->volume, paths->to);
	struct renaming renaming = { .state = lock_state_of(filesystem), .keys = *paths };
	renaming.keys.from = from;
	renaming.keys.to = to;
	int result = from && to ? rename_alone(&renaming) : -ENOMEM;
	free(renaming.moves);
	free(from);
	free(to);
	return result;
}
