/* One authority with a store that answers at once, and mounts that send what a test tells them to. */
#pragma once

#include "server/authority/inspect.h"

enum { RIG_LEASE_MS = 10000, RIG_SERVICE = 7, RIG_SERVER = 8, RIG_EVENTS = 8 };

struct mount {
	struct request request; /* the last one */
	uint64_t ops_made;
	bool parked;
	enum reply_status status; /* of the last reply */
	/* Since the last request; their keys are left out. */
	size_t event_count;
	struct event events[RIG_EVENTS];
};

extern struct rig {
	struct authority *authority;
	int64_t now;
	bool disk_full;
} rig;

/* cmocka fixtures. */
int rig_setup(void **state);
int rig_teardown(void **state);

/* Lets time pass, with the authority's timer and the store at work. */
void rig_wait(int64_t ms);
/* Sends `mount->request` as it stands. */
void rig_deliver(struct mount *mount);
/* The first request of a session. Its host is "even" or "odd", as its id is. */
void rig_introduce(struct mount *ret_mount, uint64_t session, uint64_t marker_inode);
/* Joins and claims every slot. */
void rig_join(struct mount *ret_mount, uint64_t session);
/* Sends one op. Returns its number. */
uint64_t rig_send(struct mount *mount, struct op op);
/* Answers the question among the mount's events. With `going`, it first says that its lock is. */
void rig_answer(struct mount *mount, const char *key, bool going);
void rig_park(struct mount *mount);

struct op rig_lock(const char *key, enum lock_mode mode, enum wait_style wait);
struct op rig_unlock(const char *key);
bool rig_got(const struct mount *mount, enum event_kind kind);
