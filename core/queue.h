/* The calls that wait on one file, oldest first. */
#pragma once

#include "core/hash.h"
#include "core/lock.h"

#include <sys/queue.h>

struct lock_party;
struct lock_owner;

struct lock_wait {
	struct lock lock;
	struct lock_party *party;
	struct lock_owner *owner; /* set by the queue */
	int64_t since_ms;
	bool brief; /* a try or a query: it has an answer even if the lock stays taken */
	struct lock_wait *prev, *next;
};

struct lock_queue {
	struct lock_wait *waits;
	/* Summaries that let a handoff stop early. They may overstate, and are reset when the queue empties. */
	struct range hull;
	uint8_t classes;
	bool has_incarnations; /* several */
	uint32_t brief_count;
};

/* Inserts by age. Returns 0 or -ENOMEM. */
int lock_queue_add(struct lock_queue *queue, struct lock_wait *wait);
void lock_queue_remove(struct lock_queue *queue, struct lock_wait *wait);

/* Offers each wait in turn to `judge`, which returns true if it granted the lock. It may remove that wait, and
 * no other. The pass ends early once a grant leaves nothing for the rest. */
void lock_queue_serve(struct lock_queue *queue, bool (*judge)(void *context, struct lock_wait *wait), void *context);
