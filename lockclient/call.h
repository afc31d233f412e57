/* A lock call, and the settings and reports that the mount and its lock client share. */
#pragma once

#include "core/bounds.h"
#include "core/error.h"
#include "core/lock.h"
#include "core/message.h"
#include "core/queue.h"

enum call_action {
	CALL_LOCK,    /* take or convert `lock` */
	CALL_QUERY,   /* F_GETLK. With MODE_NONE, look for the owner's own lock instead */
	CALL_UNLOCK,  /* drop the owner's locks of that class in that range */
	CALL_FLUSH,   /* drop the owner's fcntl locks, and note that the handle's RELEASE may follow */
	CALL_RELEASE, /* drop every lock that was last set through the handle; tries wait from its first submit */
};

/* What has reached the shared storage, of all that was written before the call. */
enum publish_level {
	PUBLISHED_NOTHING,
	PUBLISHED_DESCRIPTORS, /* every dirty backing descriptor: enough to release under a delegation */
	PUBLISHED_ALL,	       /* and the mapped pages of this file */
};

/* Positive results of submitting a call. */
enum {
	CALL_PENDING = 1,   /* `done` will be called, and may already have been */
	CALL_NEEDS_PUBLISH, /* nothing changed: publish up to `needs`, raise `published`, and submit again */
};

/* The positive result of the `admit` hook: the mount has started a refresh or a publish, and will report its end. */
enum { GRANT_NEEDS_REFRESH = 1 };

struct lock_call {
	/* Set by the caller, with everything else zero. */
	enum call_action action;
	const char *key; /* needed only until the submit returns or `done` is called */
	struct lock lock;
	uint64_t handle; /* never 0 and never reused */
	int32_t pid;
	uint32_t uid;
	bool blocking;
	int64_t give_up_ms; /* if not 0: a try or a query ends by this time, should that be before `timeout` is over */
	enum publish_level published;
	void (*done)(struct lock_call *call);

	/* Set for the caller. */
	/* 0, -EAGAIN, -EDEADLK, -ENOLCK, or the reason given to cancel or by `admit`. A release gives 0, but for an
	 * unlock of a part of a file, which gives -ENOLCK if there is no room to split a lock, and for an unlock in
	 * doubt, which gives -EIO if the lock turns out to have been lost. */
	int result;
	enum publish_level needs; /* after CALL_NEEDS_PUBLISH, and for `admit` */
	struct lock found;	  /* a query's answer, or what refused a try; MODE_NONE if nothing is in the way */
	int32_t found_pid;	  /* 0 on another host */
	bool found_is_elsewhere;  /* on another host */
	/* For `admit`: the mount must have begun and finished a refresh since its counter reached this value. */
	uint64_t refresh;

	/* The session's own. */
	struct call_state {
		struct lock_wait wait;
		struct key_state *key;
		struct user_account *account;
		struct link *link; /* with `number`, the op that it waits on; NULL if none */
		uint64_t number, poll_op;
		uint64_t serial, stamp;
		int64_t submitted_ms, deadline_ms, retry_ms, backoff_ms;
		int64_t refresh_grace_ms; /* how long a signal waits for a refresh, if longer than usual */
		int cancelled;
		uint8_t stage;
		bool upgrading, unlocks_in_doubt;
		bool refreshing;    /* the mount has yet to report the refresh that `admit` started */
		bool has_refreshed; /* it has reported one */
		bool signalled;	    /* a try has had a signal, which matters only to its refresh */
		bool restarted;	    /* it goes on with a wait that a signal ended */
		TAILQ_ENTRY(lock_call) by_stage, by_session;
		UT_hash_handle hh;
	} state;
};

/* A remount changes the atomic fields and, under the lock client's mutex, the servers. The rest is constant. */
struct session_config {
	bool local;		    /* no server: every key is this mount's own */
	const char *const *servers; /* HOST:PORT or URLs */
	size_t server_count;
	uint64_t service; /* the only service to accept */
	struct introduction introduction;
	_Atomic int64_t timeout_ms;
	_Atomic int64_t maxwait_ms; /* 0: no limit */
	_Atomic int64_t backoff_min_ms, backoff_max_ms;
	bool poll;
	bool delegate;
	uint64_t withheld_features; /* for tests: act as a mount from before these */
};

/* A lock, as reported to the mount. `handle` is 0 for a delegation under which mapped pages may be unpublished. */
struct held_lock {
	const char *key;
	uint64_t handle;
	int32_t pid;
	int64_t cutoff_ms; /* when a lock in doubt stops covering even the write-back of a publish */
};

typedef void held_lock_visitor(void *context, const struct held_lock *held);

struct label_buffer {
	char command[LIMIT_LABEL_BYTES + 1], path[LIMIT_LABEL_BYTES + 1];
};

enum session_phase { PHASE_CONNECTING, PHASE_LIVE, PHASE_IN_DOUBT, PHASE_CLOSED };

struct session_report {
	enum session_phase phase;
	uint64_t session, service, epoch;
	int64_t lease_ms;
	size_t servers, locks, waiters, delegations;
	char lock_error[ERROR_BYTES]; /* one line if a lock call could now fail or wait for a server; otherwise "" */
	unsigned failing_link;	      /* whose last failure may say more than `lock_error`; LINK_COUNT if none */
	struct session_counters {
		uint64_t requests, failed_requests, grants, local_grants, conflicts, timeouts, deadlocks, recalls,
			claims, lost_sessions, lost_locks, early_releases, token_grants, token_recalls,
			unordered_write_backs;
	} counters;
};
