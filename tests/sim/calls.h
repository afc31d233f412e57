/* One lock call on its way through a mount: the publish before it, the submit, and its effect on the ledger. */
#pragma once

#include "tests/sim/freshness.h"

struct call {
	struct lock_call inner;
	enum call_action action;
	struct claim claim;
	bool blocking;
	bool alone; /* nothing else referred to its handle when it began */
	void (*then)(struct call *call);
	void *context;

	struct work work; /* written before it began */
	bool submitted, moved, granted;
	bool interrupted, fenced;
	bool in_doubt;		       /* when it was submitted */
	bool upgrading;		       /* it has yet to give up its flock, or to have it replaced */
	bool returned_early;	       /* under a permit */
	int64_t drained_at[MAX_HOSTS]; /* each host's, when it was submitted */
	bool refreshing, refresh_failed;
	int64_t refresh_began;
	uint64_t refresh;	     /* what the session asked for, once it has ended */
	int64_t tick;		     /* the period of its caller's timer, or 0 */
	unsigned restarts_left;	     /* if that interrupts it */
	const struct call *restarts; /* the call that it repeats, or NULL */
	uint64_t stamp;		     /* by which the session ranks it in a deadlock */
	int64_t since_ms;	     /* from when the session counts its age */
	int result;
	int64_t began, ended; /* NEVER until it has */
	struct call *older;
};

/* Every call of this schedule, newest first. */
extern struct call *all_calls;

#define FOR_EACH_CALL(each) for (struct call *each = all_calls; (each); (each) = (each)->older)

/* `then` runs on the host with the result, unless the host goes down first. Set `blocking` before call_submit. */
struct call *call_new(enum call_action action, const struct claim *claim, void (*then)(struct call *call),
		      void *context);
void call_submit(struct call *call);
/* The same, as an action. */
void call_submit_later(void *call);
void call_interrupt_after(struct call *call, int64_t delay);
/* As the mount does with the calls of a handle that has lost a lock. */
void call_fail_soon(struct call *call);
/* The session's hooks. */
int calls_admit(void *host, struct lock_call *inner);
void calls_on_granted(void *host, struct lock_call *inner);
/* Brings the ledger up to date with the release being submitted, and with flocks given up for an upgrade. */
void calls_note_releases(struct host *host);
void calls_move(const struct host *host, const struct moves *moves);
/* The host's applications have gone. */
void calls_abandon(const struct host *host);
