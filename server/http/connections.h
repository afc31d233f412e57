/* Decides which connections stay open, so that slow, idle and greedy peers cannot crowd out the mounts.
 *
 * A connection starts as a stranger's. It becomes trusted when the layer above answers one of its requests and vouches
 * for the client that sent it. Strangers get little time, and are the first to go when room is needed. A connection
 * whose request is parked is never dropped.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/queue.h>

enum {
	DEFAULT_CONNECTIONS = 65536,
	TRUSTED_PER_CLIENT = 16,  /* a mount needs two */
	STRANGER_MS = 5000,	  /* for a whole request and its reply, however the bytes trickle */
	TRUSTED_MS = 300 * 1000,  /* the same for a mount, idle time included */
	SMALL_BODY_BYTES = 4096,  /* a keepalive fits, so it never competes for the budget */
	BUFFER_BUDGET = 64 << 20, /* for all larger requests and replies under way */
};

enum drop_cause { DROP_TIMEOUT, DROP_CROWDED, DROP_MEMORY, DROP_CAUSES };

TAILQ_HEAD(caller_list, caller);

struct caller {
	int fd;
	bool trusted, dropped;
	struct quota *quota; /* its client's, while it is trusted and open */
	int64_t deadline;
	size_t buffered;	   /* its share of the budget */
	struct caller_list *queue; /* NULL while its request is being served, and once it is dropped */
	TAILQ_ENTRY(caller) by_deadline, by_buffer;
};

struct connections {
	unsigned count, limit; /* dropped ones do not count */
	size_t buffered;
	struct caller_list waiting[2], buffering[2]; /* indexed by `trusted`; oldest first */
	struct quota *quotas;
	uint64_t drops[DROP_CAUSES];
};

void connections_init(struct connections *all, unsigned limit);
/* Drops those past their deadlines. To drop is to shut the socket down; its owner then closes it. */
void connections_expire(struct connections *all, int64_t now);

/* May drop another caller, or this one. */
void caller_open(struct connections *all, struct caller *caller, int fd, int64_t now);
void caller_close(struct connections *all, struct caller *caller);
/* It now holds this much of a request or a reply in memory. May drop any caller that holds a large one. */
void caller_set_buffered(struct connections *all, struct caller *caller, size_t bytes);
/* Its request is complete: there is no deadline until the answer. */
void caller_serve(struct connections *all, struct caller *caller);
/* `trusted_client` is the client that the answer vouches for, or 0. */
void caller_answered(struct connections *all, struct caller *caller, uint64_t trusted_client, int64_t now);
