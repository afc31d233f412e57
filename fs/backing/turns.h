/* On a backing that knows a file only by its name, the kernel has one inode for an open file and the file that has
 * replaced it, and so one size:
 *
 *   read of the old   sends GETATTR for its descriptor, which sets i_size
 *   stat by name      sets i_size to the new file's
 *   read of the old   is cut short at i_size, or is filled up to it with zeros
 *
 * So calls on one name take turns, in the order in which they come. Those on the same file go together. A turn is held
 * across calls to the backing, and across nothing else that can wait. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

struct turns {
	pthread_mutex_t mutex; /* guards the rest; no other lock is taken under it */
	pthread_cond_t ended;
	TAILQ_HEAD(, turn) queue;
};

struct turn {
	struct turns *turns; /* NULL if there is nothing to end */
	uint64_t name_hash;
	const void *file;
	TAILQ_ENTRY(turn) entry; /* the turns' mutex */
};

/* For `file`: whichever has the name now. */
#define TURN_BY_NAME NULL

/* Declares one that ends with its scope, if it has begun. */
#define AUTO_TURN(name) __attribute__((cleanup(turn_end))) struct turn name = { 0 }

void turns_init(struct turns *turns);
/* `file` is only compared. A thread that has a turn already goes on in that one. */
void turn_begin(struct turns *turns, struct turn *turn, uint64_t name_hash, const void *file);
void turn_end(struct turn *turn);
/* Whether this thread has a turn, and no earlier one on that name was still going on when it began. */
bool turn_is_alone(void);
