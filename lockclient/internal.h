/* What the lock client's own source files share.
 *
 * Threads: one for each lane of each link, a timer, and a publisher. Only the publisher ever waits for the mount, so
 * a hung backing cannot delay a keepalive. A caller whose lane is free makes the round trip itself.
 */
#pragma once

#include "core/timing.h"
#include "lockclient/client.h"
#include "lockclient/session/session.h"

#include <pthread.h>
#include <stdatomic.h>

struct worker {
	pthread_t thread;
	pthread_cond_t wake;
	bool started;
	bool has_condition; /* `wake` outlives the thread, as it may be signalled without the mutex */
	int64_t wakes_ms;   /* while it sleeps, when it will look again unasked; otherwise 0 */
};

struct lane_worker {
	struct worker worker;
	struct lock_client *client;
	unsigned link;
	enum lane lane;
	struct transport *transport; /* used by whoever has the lane's ticket */
};

enum { FENCING_TRANSPORTS = 4 };

struct lock_client {
	const struct session_config *config;
	const struct transport_config *transport;
	struct lock_client_hooks hooks;
	struct session_hooks session_hooks;
	atomic_llong safe_until_ms; /* written under the mutex, like the next */
	atomic_ullong change_sendings;

	pthread_mutex_t mutex;	 /* guards all that follows; never held across a request or a call's `done` */
	pthread_cond_t progress; /* for those who wait for a phase */
	unsigned watchers;	 /* of `progress` */
	struct session *session;
	uint64_t last_guard_owner;
	struct lane_worker lanes[LINK_COUNT][LANE_COUNT];
	struct worker timer, publisher;
	bool stopping, in_doubt, doubt_is_news;
	int64_t doubt_checked_ms;
	bool has_undelivered; /* a cancel has left calls for the timer to complete */

	struct fencing_transport {
		struct transport *transport; /* made on first use; it belongs to whoever has set the next */
		bool is_taken;
	} fencing[FENCING_TRANSPORTS];
	pthread_cond_t fencing_freed;

	struct link_health {
		uint64_t server;
		unsigned failures;	 /* in a row */
		char error[ERROR_BYTES]; /* why its last request failed; "" if it did not */
	} health[LINK_COUNT];
	bool was_connected, was_away;
	uint64_t foreign_service; /* the last one that was complained of */
	int last_failure;	  /* a negative errno, with its cause */
	char last_error[ERROR_BYTES];
};

/* The call of the thread that is submitting, which may do without `done` if that thread finds it finished. */
struct own_call {
	uint64_t serial;
	int result;
};

/* threads.c */
int client_condition_init(pthread_cond_t *condition);
int threads_start(struct lock_client *client);
void threads_stop(struct lock_client *client);
/* After threads_stop, once nothing else uses the client. */
void threads_done(struct lock_client *client);

/* These need the mutex. */
void worker_wake(struct worker *worker);
void client_wait(struct lock_client *client, pthread_cond_t *condition, int64_t until_ms);
/* After any change to the session: updates the fence's view, and wakes the threads that have work. */
void client_settle(struct lock_client *client, int64_t now);
/* Settles, lets go of the mutex, and completes the finished calls. `own` may be NULL. */
void client_deliver_and_unlock(struct lock_client *client, int64_t now, struct own_call *own);
/* Makes the lane's request, if one is due, letting go of the mutex meanwhile. Returns the time after it. */
int64_t client_round_trip(struct lock_client *client, unsigned link, enum lane lane, int64_t now);
