/* The simulated mounts: each drives a real session, as lockclient/client.c does. */
#pragma once

#include "lockclient/session/session.h"
#include "tests/sim/servers.h"

enum { MAX_HOSTS = 4, MAX_LINKS = 32 };

struct host {
	struct machine machine;
	unsigned index;
	struct session *session; /* NULL while it is down */
	uint64_t session_id;
	struct session_config config;
	struct session_hooks hooks;
	bool uses_tokens; /* for the coherent files, in each of its lives */
	bool unmounting;
	int64_t connected_at;
	int64_t drained_at;	/* when the servers last had every op that it had made */
	struct call *releasing; /* while it is being submitted */
	unsigned upgrades;
	struct flight {
		struct exchange *exchange; /* NULL if the lane is free */
		struct ticket ticket;
		int64_t sent_at;
	} flights[MAX_LINKS][LANE_COUNT];
};

extern struct host hosts[MAX_HOSTS];
extern unsigned host_count;

void hosts_setup(void);
void hosts_teardown(void);
void host_crash(struct host *host, int64_t downtime);
void host_start(struct host *host);
/* Closes its session, and then mounts again. */
void host_unmount(struct host *host);
/* Unmounts every host for good. */
void hosts_shut_down(void);
/* `reply` is NULL for a broken connection. */
void host_on_outcome(struct host *host, unsigned link, enum lane lane, const struct reply *reply);
/* Hands finished calls to their callers. Call it after each call into the session that can finish one. */
void host_collect(struct host *host);

enum standing {
	STANDING_SAFE,
	STANDING_IN_DOUBT, /* only write-back gets past the fence */
	STANDING_CUT_OFF,
};

/* What the fence would say now of I/O under this handle's locks or, with 0, under the key's delegation. */
enum standing host_standing(const struct host *host, const char *key, uint64_t handle);
