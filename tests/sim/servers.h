/* The simulated latchd processes, and the interface to the store behind them. */
#pragma once

#include "server/authority/authority.h"
#include "tests/sim/world.h"

enum { MAX_SERVERS = 4 };

#define SERVICE_ID UINT64_C(0x5e41)

struct server {
	struct machine machine; /* its name is its address */
	unsigned index;
	struct authority *authority; /* NULL while it is down */
	int64_t lease_ms;	     /* of this life */
	bool is_old;		     /* in this life it has no features */
	struct delivery *unanswered;
	uint64_t granting_slots;
};

/* A store lives for one schedule. It may crash, pause or isolate servers only as world.weather allows; the
 * simulation does so too, and in benign weather crashes one server at a time. */
struct store_model {
	const char *name;
	/* Makes an empty service with SERVICE_ID. Returns how many servers it wants. */
	unsigned (*setup)(void);
	/* The process has started, with a new authority. It may raise lease_ms beforehand in `prepare`, or NULL. */
	void (*prepare)(struct server *server);
	void (*start)(struct server *server);
	/* The process has died: free what it had. Also called for each live server when the schedule ends. */
	void (*stop)(struct server *server);
	/* Called after everything that happens on a live server, including actions scheduled on its machine.
	 * Returns when to call it again, by the server's clock, or NEVER. */
	int64_t (*step)(struct server *server, int64_t now);
	/* Starts one fault or operation of the store's own. Never called in calm weather or once healed. */
	void (*disturb)(void);
	/* world.healed has become true: end every fault. The simulation restarts the servers that are down. */
	void (*heal)(void);
	/* Whether a server that started now would let the session reclaim its locks. May be NULL. */
	bool (*vouches_for)(uint64_t session);
};

extern const struct store_model directory_model, cluster_model;

extern struct server servers[MAX_SERVERS];
extern unsigned server_count;

void servers_setup(const struct store_model *model);
void servers_teardown(void);
/* Kills the process, if it is up, and starts it again after `downtime`. */
void server_crash(struct server *server, int64_t downtime);
/* Does nothing if it is up. */
void server_start(struct server *server);
bool servers_vouch_for(uint64_t session);
/* The slots in which a server other than this one grants now. */
uint64_t servers_granting_besides(const struct server *server);
/* Whether a server with no features has run in this schedule. */
bool servers_any_old(void);
/* The longest lease that any server has had in this schedule. */
int64_t servers_longest_lease(void);
/* When a server last began to grant in a slot. */
int64_t servers_last_recovery(void);
