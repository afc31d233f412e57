#include "server/connections.h"

#include "support/log.h"

#include <sys/socket.h>

void connections_init(struct connections *all, unsigned limit)
{
	*all = (struct connections){ .limit = limit };
	for (int trusted = 0; trusted < 2; trusted++) {
		TAILQ_INIT(&all->waiting[trusted]);
		TAILQ_INIT(&all->buffering[trusted]);
	}
}

void caller_serve(struct connections *all, struct caller *caller)
{
	if (caller->queue)
		TAILQ_REMOVE(caller->queue, caller, by_deadline);
	caller->queue = NULL;
	if (caller->buffered)
		TAILQ_REMOVE(&all->buffering[caller->trusted], caller, by_buffer);
	all->buffered -= caller->buffered;
	caller->buffered = 0;
}

void caller_answered(struct connections *all, struct caller *caller, bool renewed_lease, int64_t now)
{
	if (caller->dropped)
		return;
	caller_serve(all, caller);
	caller->trusted |= renewed_lease;
	caller->deadline = now + (caller->trusted ? TRUSTED_MS : STRANGER_MS);
	caller->queue = &all->waiting[caller->trusted];
	TAILQ_INSERT_TAIL(caller->queue, caller, by_deadline);
}

void caller_close(struct connections *all, struct caller *caller)
{
	caller_serve(all, caller);
	all->count -= !caller->dropped;
	caller->dropped = true;
}

static void drop(struct connections *all, struct caller *caller, enum drop_cause cause)
{
	shutdown(caller->fd, SHUT_RDWR); /* fails only if the peer has gone already */
	caller_close(all, caller);
	all->drops[cause]++;
}

void caller_open(struct connections *all, struct caller *caller, int fd, int64_t now)
{
	*caller = (struct caller){ .fd = fd };
	if (++all->count > all->limit) {
		/* A mount's connection yields to no newcomer, who has proved nothing yet. */
		struct caller *oldest = TAILQ_FIRST(&all->waiting[false]);
		drop(all, oldest ? oldest : caller, DROP_CROWDED);
		log_warning("all %u connections are in use, so one was dropped; see --max-connections", all->limit);
	}
	caller_answered(all, caller, false, now);
}

void caller_set_buffered(struct connections *all, struct caller *caller, size_t bytes)
{
	if (caller->dropped || (bytes <= SMALL_BODY_BYTES && !caller->buffered))
		return;
	if (!caller->buffered)
		TAILQ_INSERT_TAIL(&all->buffering[caller->trusted], caller, by_buffer);
	if (!bytes)
		TAILQ_REMOVE(&all->buffering[caller->trusted], caller, by_buffer);
	all->buffered += bytes - caller->buffered;
	caller->buffered = bytes;
	for (int trusted = 0; trusted < 2; trusted++)
		while (all->buffered > BUFFER_BUDGET && !TAILQ_EMPTY(&all->buffering[trusted]))
			drop(all, TAILQ_FIRST(&all->buffering[trusted]), DROP_MEMORY);
}

void connections_expire(struct connections *all, int64_t now)
{
	for (int trusted = 0; trusted < 2; trusted++) {
		struct caller *oldest;
		while ((oldest = TAILQ_FIRST(&all->waiting[trusted])) && oldest->deadline <= now)
			drop(all, oldest, DROP_TIMEOUT);
	}
}
