#include "fs/backing/turns.h"

#include <stddef.h>

static _Thread_local bool has_turn, is_alone;

void turns_init(struct turns *turns)
{
	*turns = (struct turns){ .mutex = PTHREAD_MUTEX_INITIALIZER, .ended = PTHREAD_COND_INITIALIZER };
	TAILQ_INIT(&turns->queue);
}

/* Needs the mutex. */
static bool must_wait(const struct turn *turn)
{
	for (const struct turn *ahead = TAILQ_FIRST(&turn->turns->queue); ahead != turn;
	     ahead = TAILQ_NEXT(ahead, entry))
		if (ahead->name_hash == turn->name_hash && ahead->file != turn->file)
			return true;
	return false;
}

/* Needs the mutex. */
static bool is_first(const struct turn *turn)
{
	const struct turn *first = TAILQ_FIRST(&turn->turns->queue);
	while (first->name_hash != turn->name_hash)
		first = TAILQ_NEXT(first, entry);
	return first == turn;
}

void turn_begin(struct turns *turns, struct turn *turn, uint64_t name_hash, const void *file)
{
	if (has_turn)
		return;
	has_turn = true;
	*turn = (struct turn){ .turns = turns, .name_hash = name_hash, .file = file };
	pthread_mutex_lock(&turns->mutex);
	TAILQ_INSERT_TAIL(&turns->queue, turn, entry);
	while (must_wait(turn))
		pthread_cond_wait(&turns->ended, &turns->mutex);
	is_alone = is_first(turn);
	pthread_mutex_unlock(&turns->mutex);
}

void turn_end(struct turn *turn)
{
	struct turns *turns = turn->turns;
	if (!turns)
		return;
	pthread_mutex_lock(&turns->mutex);
	TAILQ_REMOVE(&turns->queue, turn, entry);
	pthread_cond_broadcast(&turns->ended);
	pthread_mutex_unlock(&turns->mutex);
	turn->turns = NULL;
	has_turn = false;
}

bool turn_is_alone(void)
{
	return has_turn && is_alone;
}
