#include "server/http/connections.h"

#include "core/hash.h"
#include "support/log.h"

#include <stdlib.h>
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

struct quota {
	uint64_t client;
	unsigned used;
	UT_hash_handle hh;
};

/* Short of memory, or past its client's quota, it stays a stranger: it is served all the same. */
static void trust(struct connections *all, struct caller *caller, uint64_t client)
{
	struct quota *quota;
	HASH_FIND(hh, all->quotas, &client, sizeof client, quota);
	if (!quota && (quota = calloc(1, sizeof *quota))) {
		quota->client = client;
		HASH_ADD(hh, all->quotas, client, sizeof client, quota);
		if (!HASH_ADDED(quota)) {
			free(quota);
			return;
		}
	}
	if (!quota || quota->used == TRUSTED_PER_CLIENT)
		return;
	quota->used++;
	caller->quota = quota;
	caller->trusted = true;
}

static void return_quota(struct connections *all, struct caller *caller)
{
	if (caller->quota && --caller->quota->used == 0) {
		HASH_DEL(all->quotas, caller->quota);
		free(caller->quota);
	}
	caller->quota = NULL;
}

void caller_answered(struct connections *all, struct caller *caller, uint64_t trusted_client, int64_t now)
{
	if (caller->dropped)
		return;
	caller_serve(all, caller);
	if (trusted_client && !caller->trusted)
		trust(all, caller, trusted_client);
	caller->deadline = now + (caller->trusted ? TRUSTED_MS : STRANGER_MS);
	caller->queue = &all->waiting[caller->trusted];
	TAILQ_INSERT_TAIL(caller->queue, caller, by_deadline);
}

void caller_close(struct connections *all, struct caller *caller)
{
	caller_serve(all, caller);
	return_quota(all, caller);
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
	caller_answered(all, caller, 0, now);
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
