/* A read-only view of the authority, for people and for tests. Visitors must not call into it. */
#pragma once

#include "server/authority/authority.h"

enum { HISTOGRAM_BUCKETS = 8, SHOWN_KEY_ID_BYTES = 9 };

/* Bucket i holds what took at most 10^i ms and is in no earlier bucket; the last has no bound. */
struct histogram {
	uint64_t buckets[HISTOGRAM_BUCKETS];
	uint64_t sum_ms;
};

struct authority_counters {
	uint64_t requests, ops, grants, conflicts, refusals;
	uint64_t foreign_requests; /* meant for another service; these are refusals too */
	uint64_t cancelled;	   /* calls that the mount gave up: a signal, a timeout or a deadlock */
	uint64_t delegations, recalls;
	uint64_t token_grants, token_recalls, unordered_write_backs;
	uint64_t joins, expiries, evictions;
	uint64_t lost_locks; /* taken from revoked sessions */
	uint64_t recoveries;
	struct histogram wait, hold;
};

struct authority_report {
	uint64_t service, server, epoch;
	int64_t lease_ms;
	bool granting;
	uint64_t owned_slots, recovering_slots;
	const struct member *members; /* good until the next call that changes the authority */
	size_t member_count;
	size_t sessions, keys, locks, waiters, delegations;
	int64_t oldest_waiter_ms; /* its age, or 0 */
	struct authority_counters counters;
};

void authority_report(const struct authority *authority, int64_t now, struct authority_report *ret_report);

struct session_view {
	uint64_t session;
	const char *state;			/* joining, live, expired, recovering or revoked */
	const char *host, *mountpoint, *volume; /* "" until this server has heard from it */
	const char *release, *key_id;		/* likewise; the second also with no key */
	int64_t silent_ms;
	size_t locks, waiters, delegations;
};

void authority_each_session(const struct authority *authority, int64_t now,
			    void (*visit)(void *context, const struct session_view *view), void *context);

enum lock_view_kind { VIEW_HELD, VIEW_WAITING, VIEW_DELEGATION };

struct lock_party_view {
	uint64_t session, owner;
	const char *host;
	const char *state;	 /* of the session */
	bool is_silent;		 /* it has hung up, or is past its lease */
	struct lock_label label; /* no string is NULL */
};

struct lock_view {
	enum lock_view_kind kind;
	const char *key;
	struct lock lock; /* of a delegation, only `mode` */
	struct lock_party_view who;
	int64_t age_ms;
	bool blocked; /* a waiter that `blocker` is in the way of */
	struct lock_party_view blocker;
};

/* Where a listing goes on. Start from zero. Rows that change between pages may be missed or repeated. */
struct lock_cursor {
	uint64_t key, row, offset; /* each at most INT64_MAX */
};

/* Visits up to `limit` rows of `key`, in any spelling, or with NULL of every key. Returns whether more may follow. */
bool authority_list(struct authority *authority, const char *key, struct lock_cursor *cursor, size_t limit, int64_t now,
		    void (*visit)(void *context, const struct lock_view *view), void *context);
