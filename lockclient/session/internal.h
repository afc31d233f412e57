/* What the session's own source files share.
 *
 * The mirror is the truth about what this mount may do: a release changes it first and a grant last, so a server
 * never believes that the mount holds less than it does. When the two may differ in any other way, the mount does not
 * reason about how. It asserts the whole key again (key_resync).
 */
#pragma once

#include "core/change_log.h"
#include "core/conflict.h"
#include "core/deadlock.h"
#include "core/key.h"
#include "core/timing.h"
#include "lockclient/session/session.h"

enum call_stage {
	STAGE_NEW,
	STAGE_HELD,	  /* it can be neither judged nor sent yet */
	STAGE_LOCAL,	  /* it waits for another owner on this mount: under a delegation, or for its RELEASE */
	STAGE_SENT,	  /* it waits for a server's answer */
	STAGE_GRANTED,	  /* the server has granted it, but the mirror waits for the mount's refresh */
	STAGE_REFRESHING, /* it waits for the mount's refresh with nothing reserved, and is then judged again */
	STAGE_RELEASING,  /* it has its result, and waits for the server to learn what it gave up */
	STAGE_FINISHED,
};

enum return_stage {
	RETURN_NONE,
	RETURN_QUEUED,	   /* its publish could not be started yet */
	RETURN_PUBLISHING, /* it goes back when the publish is reported */
};

struct key_state {
	struct lock_file file;
	struct lock_queue queue; /* every lock call and query that has no answer, wherever it waits */
	UT_hash_handle hh;
	LIST_ENTRY(key_state) by_slot;
	TAILQ_ENTRY(key_state) by_touch, by_delegation;
	size_t op_count;	 /* queued ops that point to its name */
	size_t orphan_refreshes; /* that the mount has yet to report, of calls that have finished */
	uint64_t asserted_at;	 /* the op that began its last assert, which undid every grant to an earlier call */
	uint64_t refresh;	 /* the session's counter at its last grant from a server; see lock_call.refresh */
	struct fencing_token fencing;
	int64_t used_ms;
	enum lock_mode delegation;
	enum return_stage returning;
	bool unpublished;    /* a lock was released under the delegation, ahead of its mapped pages */
	bool publishing;     /* the mount has yet to report a publish, perhaps for a delegation that is gone */
	bool dirty;	     /* it needs an assert, for which there was no memory */
	bool awaits_release; /* with no delegation, a try waits here for a RELEASE */
	bool has_permit;     /* a release may return before it is acknowledged */
	bool touched, needs_serving, counted;
	uint8_t slot;
	char name[];
};

struct user_account {
	uint32_t uid;
	size_t spans, calls;
	UT_hash_handle hh;
};

struct queued_op {
	TAILQ_ENTRY(queued_op) entry;
	uint64_t number;
	int64_t queued_ms; /* of a notice or a write-back */
	struct key_state *key;
	struct op op;
	char text[]; /* its label and, if it has no `key`, its key */
};

/* What a server's acknowledgement is worth; see core/timing.h. */
struct lease {
	int64_t doubt_ms, cutoff_ms;
};

struct link {
	unsigned index;
	uint64_t server; /* 0: not in use */
	char address[LIMIT_LABEL_BYTES + 1];
	uint64_t epoch, listed_epoch; /* the server's own; that of the newest member list that names it */
	int64_t clock, lease_ms;
	int64_t round_trip_ms; /* rises at once, and falls slowly */
	bool is_near;	       /* its round trips are too short to be worth saving */
	struct lane_state {
		bool in_flight, failed;
		bool closes; /* the request in flight ends the session */
		int64_t not_before_ms;
	} lanes[LANE_COUNT];
	bool owes_last_changes; /* the session is closing, and the server has had the log only this far: */
	uint64_t last_changes_sent;
	bool in_touch;		  /* its last request was accepted */
	uint64_t roll_call;	  /* that this mount's join waits for, or 0 */
	bool recovering;	  /* the server said that it grants nothing yet in some of its slots */
	int64_t refused_pause_ms; /* doubles with each refusal in a row; 0 after any other outcome */
	int64_t failing_since_ms;
	int64_t silent_since_ms; /* since when a reply has been owed, even if no request has failed yet; or 0 */

	/* The rest belongs to one session, and starts from zero with the next. */
	TAILQ_HEAD(op_queue, queued_op) ops; /* not yet known to be applied */
	struct lock_call *calls;	     /* hash, by the number of the op that each waits on */
	struct stream_state {
		uint64_t ops_made, ops_applied, events_seen;
		struct batch {
			uint64_t first, last; /* 0 if it has no ops */
		} batches[LANE_COUNT];	      /* of each lane's last request */
		int64_t rests_until_ms;	      /* no request is parked before this, unless it carries ops; or 0 */
		uint64_t waits_op;	      /* the OP_WAITS that the deadlock probe awaits, or 0 */
		uint64_t features;	      /* that this mount and the server both have */
		uint64_t marker_question;     /* the roll call that this mount has yet to answer, or 0 */
		uint64_t marker_check;	      /* the first check that may answer it */
		uint64_t changes_sent;	      /* a cursor in the session's log */
		uint64_t description_asked;   /* a question that the mount has yet to take up, or 0 */
		uint64_t description_begun;   /* the one that it is answering, or 0 */
		bool introduced;
		struct lease lease;
		uint64_t offered, blind, bound, claimed; /* slots */
		uint64_t offer_epochs[SLOT_COUNT];
	} stream;
};

struct slot {
	struct link *link; /* its owner, or NULL */
	int64_t bound_ms, unbound_ms;
	struct lease lease; /* outlives the link: a successor waits it out */
	size_t held_keys;
	LIST_HEAD(, key_state) keys;
};

/* A server shows a lost session for up to a lease, in which the next may be lost too. */
enum { FORMER_SESSIONS = 8 };

struct session {
	const struct session_config *config;
	struct session_hooks hooks;
	int64_t now; /* of the call in progress */

	struct lock_party party;
	uint64_t former_ids[FORMER_SESSIONS]; /* a ring: the sessions that were lost last, or 0 */
	uint8_t proof[PROOF_BYTES];
	uint64_t service, epoch, serial;
	int64_t lease_ms;		 /* the last one heard of */
	uint64_t numbering, marker_seen; /* see struct introduction */
	bool enrolled, closing, closed_with_locks;
	bool is_displaced;			/* see lock_client_set_displaced */
	char loss_cause[LIMIT_LABEL_BYTES + 1]; /* if not empty, why the session must be given up */

	struct link *links[LINK_COUNT]; /* made on first use */
	unsigned link_count;
	size_t next_seed;
	struct slot slots[SLOT_COUNT];
	uint64_t held_slots;
	uint64_t unvouched_slots; /* last bound before the roster was lost */

	struct lock_table table;
	struct key_state *keys;	       /* hash */
	struct user_account *accounts; /* hash */
	TAILQ_HEAD(key_list, key_state) touched;
	struct key_list kept; /* delegations that are not on their way back, least recently used first */
	size_t delegation_count;
	uint64_t refresh_counter;
	uint64_t fencing_grants; /* so far; see struct fencing_token */

	struct session_descriptions {
		bool is_wanted;
		char *key; /* to free; NULL for all */
	} descriptions;

	struct session_changes {
		struct change_log log; /* outlives a lost session */
		uint64_t sendings;
		unsigned urgent_slot; /* whose owner is to have the notices that travel with no lock */
		int64_t due_ms, sent_unasked_ms;
	} changes;

	TAILQ_HEAD(call_list, lock_call) calls; /* all that are not finished */
	struct call_list held, finished;
	size_t call_count, held_count;
	bool retry_held;
	uint64_t call_serial, last_stamp;
	int64_t calls_due_ms, repair_due_ms;

	struct interrupted_wait *interrupted_waits;		 /* hash */
	TAILQ_HEAD(answer_list, delayed_answer) delayed_answers; /* soonest first */

	struct probe {
		int64_t due_ms, interval_ms;
		unsigned round;			  /* 0 between probes */
		struct wait_graph graph, earlier; /* this reading; the last one that showed a cycle */
	} probe;

	struct session_counters counters;
	struct op batch[LIMIT_BATCH];
};

static inline struct lock_call *call_of(const struct lock_wait *wait)
{
	return CONTAINER_OF(wait, struct lock_call, state.wait);
}

static inline struct link *link_of(const struct session *session, const struct key_state *key)
{
	return session->slots[key->slot].link;
}

static inline struct lock_holding *holding_for(const struct session *session, const struct key_state *key,
					       const struct lock *lock)
{
	return lock_holding_find(&key->file, &session->party, lock);
}

static inline bool is_in_doubt(const struct session *session, unsigned slot)
{
	return !session->config->local && session->now >= session->slots[slot].lease.doubt_ms;
}

static inline bool has_unpublished(const struct key_state *key)
{
	return key->unpublished || key->returning == RETURN_PUBLISHING;
}

static inline bool is_for_token(const struct lock_call *call)
{
	return call->lock.class == CLASS_TOKEN;
}

/* Whether the server has granted the call or may yet do so, though the mirror does not show it. */
static inline bool is_with_server(const struct lock_call *call)
{
	return call->state.stage == STAGE_SENT || call->state.stage == STAGE_GRANTED;
}

/* Links that are in use, without the one that asks who is there. */
#define FOR_EACH_LINK(each, session)                                                                                   \
	for (struct link *each = link_after(session, NULL); each; (each) = link_after(session, each))

/* session.c: every entry point that changes anything starts and ends with these. */
void session_enter(struct session *session, int64_t now);
void session_leave(struct session *session);
/* The session is given up, and its locks are lost, in session_leave. */
void session_mark_lost(struct session *session, const char *cause);
void session_notify(struct session *session, enum session_notice notice, const char *text);
/* Memory was short: look again soon for what could not be sent. */
void session_repair_later(struct session *session);

/* links.c */
struct link *link_after(const struct session *session, const struct link *link);
struct link *link_make(struct session *session, unsigned index);
void link_reset_stream(struct session *session, struct link *link);
void link_retire(struct session *session, struct link *link);
/* Returns whether there is now a link to each member. */
bool links_learn(struct session *session, const struct ticket *ticket, const struct reply *reply);

/* requests.c */
/* How long a request that is not parked may take. */
int64_t link_patience_ms(const struct link *link);

/* rest.c */
/* Call once the reply to a parked request has been handled. */
void rest_after_park(struct session *session, struct link *link, const struct reply *reply);
/* Whether the ops that have yet to leave are to go with the next parked request, at once. */
bool rest_ends_with_ops(const struct link *link);
/* Something now waits for ops to be acknowledged, so a parked request does not do for them. */
void rest_hurry_acknowledgement(struct link *link);

/* marker.c */
void marker_on_question(struct session *session, struct link *link, const struct event *event);
/* Call with each reply of the link's own server. */
void marker_on_reply(struct session *session, struct link *link, const struct reply *reply);

/* changes.c */
/* Call before any op that gives something up. Returns false if memory is short. */
bool changes_send(struct session *session, struct link *link);
/* Just before the streams are forgotten. */
void changes_prepare_close(struct session *session);
/* Starts the request that closes the session with the notices that are left, and leaves room for one op. */
void changes_fill_close(struct session *session, const struct link *link, struct request *request);
void changes_send_urgent(struct session *session);
void changes_on_event(struct session *session, struct link *link, const struct event *event);
/* `link` may be NULL, if the server that made the grant has gone. */
void changes_on_stale_grant(struct session *session, const struct link *link);

/* retry.c */
/* `lease_ms` is the refusing server's, or 0. */
void retry_note_refusal(const struct session *session, struct link *link, int64_t lease_ms);
/* How long to wait before a request that has failed is made again. */
int64_t retry_pause_ms(const struct session *session, const struct link *link);

/* trouble.c */
/* Fills in `lock_error` and `failing_link`. */
void trouble_describe(const struct session *session, int64_t now, struct session_report *report);

/* stream.c */
/* `key` may be NULL; the op's own is then copied. Returns the op's number, or 0 if memory is short. */
uint64_t op_push(struct link *link, struct key_state *key, const struct op *op);
/* Takes back ops that no request has carried yet. */
void ops_truncate(struct session *session, struct link *link, uint64_t kept);
void ops_fill_request(struct session *session, struct link *link, enum lane lane, struct request *request);
/* The ops up to this number are applied, or in the lane's request in flight. */
uint64_t ops_on_their_way(const struct link *link, enum lane lane);
void stream_receive(struct session *session, struct link *link, const struct reply *reply);

/* slots.c */
void slots_offer(struct session *session, struct link *link, const struct event *event);
void slots_withdraw(struct session *session, struct link *link, uint64_t slots);
void slots_renew(struct session *session, struct link *link, const struct ticket *ticket, const struct reply *reply);
/* The roster was lost, so from now on no server can say that a lapsed lease cost nothing. */
void slots_distrust(struct session *session);
void slots_claim(struct session *session, struct link *link);
/* When the slot's owner will have been away for `timeout`, unless it is heard from. */
int64_t slot_given_up_ms(const struct session *session, unsigned slot);

/* keys.c. A key stays in memory until session_leave. */
struct key_state *mirror_find(const struct session *session, const char *name);
struct key_state *mirror_get(struct session *session, const char *name);
void mirror_touch(struct session *session, struct key_state *key);
void mirror_settle(struct session *session, struct key_state *key);
void mirror_clear(struct session *session, struct key_state *key);
void mirror_visit(const struct session *session, const struct key_state *key, held_lock_visitor *visit, void *context);
/* The first span from `from` on that was set through the handle, or NULL. */
struct lock_span *holding_span_of_handle(const struct lock_holding *holding, struct lock_span *from, uint64_t handle);
bool holding_has_handle(const struct lock_holding *holding, uint64_t handle);
/* Names the holding in an op. */
struct lock holding_whole_lock(const struct lock_holding *holding);
struct lock_label mirror_label(struct session *session, uint64_t handle, int32_t pid, struct label_buffer *buffer);
/* Takes the key's calls back from the server, asserts the mirror, and has the calls sent again. */
void key_resync(struct session *session, struct key_state *key);

/* calls.c */
struct user_account *account_get(struct session *session, uint32_t uid);
void accounts_forget_idle(struct session *session);
bool account_is_full(const struct session *session, const struct user_account *account);
int call_enqueue(struct session *session, struct lock_call *call, struct key_state *key);
void call_dequeue(struct session *session, struct lock_call *call);
void call_set_stage(struct session *session, struct lock_call *call, enum call_stage stage);
int call_await(struct session *session, struct lock_call *call, enum call_stage stage, struct link *link);
struct lock_call *call_find(const struct link *link, uint64_t number);
void call_wake_at(struct session *session, int64_t *timer, int64_t when);
void call_finish(struct session *session, struct lock_call *call, int result);
void call_abandon(struct session *session, struct lock_call *call, int result);
/* The server has applied the op that the call waits on, or its OP_CANCEL. */
void call_on_applied(struct session *session, struct lock_call *call, enum op_kind kind);
void calls_detach(struct session *session, uint64_t slots);
void calls_retry_held(struct session *session);
void calls_tick(struct session *session);

/* acquire.c */
int acquire_submit(struct session *session, struct lock_call *call);
/* Judges the call here, sends it or holds it back. Returns whether it was granted. */
bool acquire_advance(struct session *session, struct lock_call *call);
void acquire_serve(struct session *session, struct key_state *key);
void acquire_poll(struct session *session, struct lock_call *call);
void acquire_on_answer(struct session *session, struct lock_call *call, const struct event *event);

/* grant.c */
/* Whether the lock would turn some of the holding's write locks into read locks. The holding may be NULL. */
bool grant_weakens(const struct lock_holding *holding, const struct lock *lock);
/* Whether the owner already has all that the call asks for. */
bool grant_is_covered(const struct session *session, const struct lock_call *call);
/* Grants a call that the mirror alone can judge. Returns whether the lock was taken. */
bool grant_locally(struct session *session, struct lock_call *call);
/* Call when a try has had a signal. */
void grant_hurry_try(struct session *session, struct lock_call *call);
void grant_on_event(struct session *session, struct link *link, const struct event *event);

/* release.c */
int release_submit(struct session *session, struct lock_call *call);
/* Whether the call has published enough to give something up on the key. If not, it sets `needs`. */
bool release_is_published(struct session *session, struct key_state *key, struct lock_call *call);
/* Call after each weakening of the mirror. `kind` is OP_UNLOCK, OP_DOWNGRADE or OP_CLOSING. */
void release_report(struct session *session, struct key_state *key, enum op_kind kind, const struct lock *lock);
uint64_t release_mark(const struct session *session, const struct key_state *key);
/* Finishes the call with 0 once the server has what was reported since release_mark gave `mark`, or at
 * once under a permit. */
void release_finish(struct session *session, struct key_state *key, struct lock_call *call, uint64_t mark);

/* permit.c */
/* Call with each reply on LANE_OPS. */
void permit_note_round_trip(struct link *link, int64_t took_us);
/* Whether a call that has just given something up on the key need not wait for the acknowledgement. */
bool permit_allows_return(const struct session *session, const struct key_state *key, const struct lock_call *call);
/* Whether the call must not be sent yet, as it could show in a cycle with a lock that its owner has given up. */
bool permit_holds_back(struct session *session, const struct lock_call *call);

/* closing.c */
void closing_note_flush(struct session *session, struct key_state *key, uint64_t handle);
/* The close returns only now, so its RELEASE cannot have come yet. */
void closing_note_late_return(struct session *session, struct key_state *key, uint64_t handle);
/* The handle's RELEASE has come, but must wait for a publish; and it has been carried out. */
void closing_note_release(struct key_state *key, uint64_t handle);
void closing_end_release(struct session *session, struct key_state *key, uint64_t handle);
/* What in the mirror is in the call's way. With CONFLICT_CLOSING, `ret_decided_ms` is when one of those locks will
 * count as standing, or NEVER if all are going. */
enum conflict_kind closing_find_conflict(const struct session *session, const struct lock_call *call,
					 struct conflict *ret_conflict, int64_t *ret_decided_ms);
void closing_on_question(struct session *session, struct link *link, const struct event *event);
int64_t closing_answers_due(const struct session *session);
void closing_tick(struct session *session);
void closing_forget_link(struct session *session, const struct link *link);

/* restart.c */
/* A signal is about to finish the call. */
void restart_remember(struct session *session, const struct lock_call *call);
/* Gives a new blocking call the age and the stamp of the same one, if that was just interrupted. */
void restart_inherit(struct session *session, struct lock_call *call);
void restarts_forget_before(struct session *session, int64_t cutoff_ms);

/* delegation.c */
void delegation_accept(struct session *session, struct key_state *key, enum lock_mode mode);
void delegation_use(struct session *session, struct key_state *key);
void delegation_return(struct session *session, struct key_state *key);
void delegation_forget(struct session *session, struct key_state *key);
int64_t delegations_due(const struct session *session);
void delegations_tick(struct session *session);

/* token.c */
/* Changes a lock into what the link's server can take. */
void token_fit_to_server(const struct link *link, struct lock *lock);
/* Has the mount give up each token that it holds on the key. */
void tokens_recall(struct session *session, const struct key_state *key);
/* The same, if one is wanted but no server will say so. Call after a token's grant, and after an assert. */
void tokens_recall_unasked(struct session *session, const struct key_state *key);
void token_on_recall(struct session *session, const struct link *link, const char *name);

/* descriptions.c */
void descriptions_on_question(struct session *session, struct link *link, const struct event *event);

/* fencing_token.c */
/* Just before the lock enters the mirror. */
void fencing_token_note_grant(struct session *session, const struct lock_call *call);
/* Other locks are about to land on the key. */
void fencing_token_forget(struct session *session, struct key_state *key);

/* write_back.c */
void write_back_on_unordered(struct session *session, const struct event *event);

/* deadlock.c */
void probe_soon(struct session *session, const struct lock_call *suspect);
void probe_on_edge(struct session *session, const struct link *link, const struct event *event);
/* The link has answered the probe, or will not. */
void probe_link_done(struct session *session, struct link *link);
void probe_reset(struct session *session);
void probe_tick(struct session *session);
