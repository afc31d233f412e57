/* The server's side of the protocol, with no I/O, clock or thread. latchd drives it, and so does the simulation.
 *
 * Locks live only here. What must outlive the process, a roster of sessions, is kept by a store: a state directory
 * or etcd. The roster is one for the whole service. The store also says which slots this server owns.
 */
#pragma once

#include "core/message.h"

enum authority_notice {
	AUTHORITY_JOINED,
	AUTHORITY_LEFT,
	AUTHORITY_REVOKED,   /* text: why */
	AUTHORITY_REFUSED,   /* text: why */
	AUTHORITY_RECOVERED, /* with no session or host: every slot grants again */
};

/* None of these may call back into the authority. */
struct authority_hooks {
	void *context;
	/* Exactly once for each request received, at once or later. `reply` is good only during the call. */
	void (*reply)(void *context, void *connection, const struct reply *reply);
	void (*notice)(void *context, enum authority_notice notice, uint64_t session, const char *host,
		       const char *text);
};

struct authority;

/* It answers STATUS_RETRY until authority_begin. Returns NULL if memory is short. */
struct authority *authority_new(int64_t lease_ms, const struct authority_hooks *hooks);
/* Answers the parked requests first. */
void authority_free(struct authority *authority);

/* For tests: it acts as a server from before these features. */
void authority_withhold_features(struct authority *authority, uint64_t features);

/* The caller has checked that the request's proof stands for its session. */
void authority_receive(struct authority *authority, const struct request *request, void *connection, int64_t now);
/* For people: after the request, which of the shared keys sealed it. */
void authority_note_key_id(struct authority *authority, uint64_t session, const char *key_id);
/* The peer of a parked request has gone. Answers it, and passes that session's waiters over until it is back. */
void authority_hangup(struct authority *authority, uint64_t session, void *connection, int64_t now);

int64_t authority_tick_due(const struct authority *authority);
void authority_tick(struct authority *authority, int64_t now);

/* Whether it answers lock calls now, for every slot that it owns. */
bool authority_is_granting(const struct authority *authority, int64_t now);

/* Revokes a session. Its locks pass on when its lease has run out. Returns false if there is no such session. */
bool authority_evict(struct authority *authority, uint64_t session, int64_t now);
/* Recalls the delegations of `key` or, with NULL, all of them, so that their locks can be listed, and asks for
 * their permits back. It gives neither for a moment afterwards. Returns how many are still out. */
size_t authority_recall(struct authority *authority, const char *key, int64_t now);

/* Asks the mounts that have or await locks on `key`, or with NULL on any, to describe their users. Returns the number
 * of that question. */
uint64_t authority_describe(struct authority *authority, const char *key, int64_t now);
/* How many that can be asked have yet to answer it. */
size_t authority_count_undescribed(const struct authority *authority, uint64_t question);

enum { FENCING_COUNT_BITS = 30 };

/* A number below 2^63, and above each that any server of the service has given for the key. Returns 0, -EAGAIN unless
 * this server grants that key now, or -EOVERFLOW. */
int authority_fencing_token(struct authority *authority, const char *key, int64_t now, uint64_t *ret_value);

/* The store's side. */

enum roster_state {
	ROSTER_ABSENT,
	ROSTER_LISTED,
	ROSTER_REVOKED, /* can reclaim nothing, but may still trust a lease, so a recovery waits that out */
};

enum roster_action {
	ROSTER_CHECK,  /* read the entry, with a read that starts after this task was taken */
	ROSTER_ENROL,  /* absent -> listed; any other entry stays as it is */
	ROSTER_REVOKE, /* listed -> revoked; any other entry stays as it is */
	ROSTER_FORGET, /* -> absent */
};

struct roster_task {
	enum roster_action action;
	uint64_t session;
};

/* The store keeps trying each task until it is durable, in order for one session, and then reports the entry. */
bool authority_next_task(struct authority *authority, struct roster_task *ret_task);
/* Reports an entry's durable state: at the start, after a task, and when another member has changed it. Reports about
 * one session must come in the order of the store's history. Returns 0, or -ENOMEM: report it again later. */
int authority_roster(struct authority *authority, uint64_t session, enum roster_state state, int64_t now);

/* Starts an incarnation, forgetting all of any earlier one. `shared`: other members may serve the same roster. */
void authority_begin(struct authority *authority, uint64_t service, uint64_t server, bool shared, int64_t now);
/* `epoch` rises with every change, and the list includes this server. Returns 0 or -ENOMEM. */
int authority_set_members(struct authority *authority, uint64_t epoch, const struct member *members, size_t count,
			  int64_t now);
/* It grants, renews and revokes only before this time; NEVER for a single server. In a cluster this is counted from
 * when a linearizable read was sent whose roster has been reported, and is less than one lease ahead of that. */
void authority_set_valid_until(struct authority *authority, int64_t until, int64_t now);

struct tenure {
	uint64_t slots;
	uint64_t epoch;		  /* durable, and above that of every earlier tenure of these slots */
	int64_t longest_lease_ms; /* that an earlier owner may have given */
	bool blind;		  /* the roster was lost: wait a whole lease, and let sessions join again */
};

/* Starts recovering slots. Their last owner has stopped for good, and a roster read after that has been reported. */
void authority_take_slots(struct authority *authority, const struct tenure *tenure, int64_t now);
/* Stops serving slots at once. Only then may the store let another member take them. */
void authority_drop_slots(struct authority *authority, uint64_t slots, int64_t now);
/* Just before `slots` are dropped: visits each session that has no lease here, with those in which it surely has
 * nothing. */
void authority_each_absentee(const struct authority *authority, uint64_t slots, int64_t now,
			     void (*visit)(void *context, uint64_t session, uint64_t slots), void *context);
/* Just after `slots` are taken: their last owner found the session so, and their recovery need not wait for it. */
void authority_excuse(struct authority *authority, uint64_t session, uint64_t slots, int64_t now);
uint64_t authority_owned_slots(const struct authority *authority);
uint64_t authority_recovering_slots(const struct authority *authority);
/* The highest epoch that a mount of this service has shown. Above the store's own, the store has lost history. */
uint64_t authority_epoch_shown(const struct authority *authority);
