#include "core/queue.h"

#include "core/table.h"
#include "core/timing.h"

#include <errno.h>
#include <utlist.h>

int lock_queue_add(struct lock_queue *queue, struct lock_wait *wait)
{
	wait->owner = lock_owner_get(wait->party, &wait->lock);
	if (!wait->owner)
		return -ENOMEM;
	wait->owner->wait_count++;

	if (!queue->waits)
		*queue = (struct lock_queue){ .hull = wait->lock.range };
	queue->hull.first = earlier(queue->hull.first, wait->lock.range.first);
	queue->hull.last = later(queue->hull.last, wait->lock.range.last);
	queue->classes |= 1U << wait->lock.class;
	if (queue->waits && queue->waits->lock.incarnation != wait->lock.incarnation)
		queue->has_incarnations = true;
	queue->brief_count += wait->brief;

	struct lock_wait *older = queue->waits ? queue->waits->prev : NULL;
	while (older && older->since_ms > wait->since_ms)
		older = older == queue->waits ? NULL : older->prev;
	DL_APPEND_ELEM(queue->waits, older, wait);
	return 0;
}

void lock_queue_remove(struct lock_queue *queue, struct lock_wait *wait)
{
	DL_DELETE(queue->waits, wait);
	queue->brief_count -= wait->brief;
	wait->owner->wait_count--;
	lock_owner_put(wait->owner);
	wait->owner = NULL;
}

static bool would_block_the_rest(const struct lock_queue *queue, const struct lock_wait *wait)
{
	/* A token is recalled only when the next in the queue is judged. */
	if (queue->has_incarnations || wait->lock.class == CLASS_TOKEN)
		return false;
	return wait->lock.mode == MODE_WRITE && range_contains(wait->lock.range, queue->hull) &&
	       queue->classes == 1U << wait->lock.class && queue->brief_count == 0 && wait->owner->wait_count == 1;
}

void lock_queue_serve(struct lock_queue *queue, bool (*judge)(void *context, struct lock_wait *wait), void *context)
{
	struct lock_wait *wait, *next;
	DL_FOREACH_SAFE(queue->waits, wait, next) {
		bool final = would_block_the_rest(queue, wait);
		if (judge(context, wait) && final)
			return;
	}
}
