/* A mount's side of the protocol, with no I/O, clock or thread. client.c drives it, and so does the simulation.
 *
 * After any call into it, the driver takes what is ready: finished calls and requests.
 */
#pragma once

#include "lockclient/call.h"
#include "lockclient/session/user.h"

/* Link 0 asks the configured servers who is there. Each other link is with one incarnation of one owner. */
enum { LINK_COUNT = LIMIT_MEMBERS + 1 };

/* A link has at most one request in flight on each lane. */
enum lane {
	LANE_OPS,
	LANE_PARK, /* waits at the server for events, and is the keepalive */
	LANE_COUNT,
};

enum session_notice {
	NOTICE_CONNECTED, /* text: the address */
	NOTICE_LOST,	  /* text: the cause; follows the `lost` calls */
};

/* None of these may call back into the session. */
struct session_hooks {
	void *context;
	void (*new_identity)(void *context, uint64_t *ret_session, uint8_t ret_proof[PROOF_BYTES]);
	uint32_t (*random_below)(void *context, uint32_t bound);
	uint64_t (*wall_clock_us)(void *context); /* only ranks waits, to pick a deadlock's victim */
	void (*describe)(void *context, uint64_t handle, int32_t pid, struct label_buffer *label);
	void (*lost)(void *context, const struct held_lock *held, const char *cause);
	void (*notice)(void *context, enum session_notice notice, const char *text);
	/* These two are as in struct lock_client_hooks, and are answered by session_refreshed and session_published.
	 * The first may be NULL. */
	int (*admit)(void *context, struct lock_call *call);
	int (*start_publish)(void *context, const char *key);
	/* May be NULL. The lock is in the mirror; a call that also weakens one finishes later. */
	void (*granted)(void *context, struct lock_call *call);
	/* As in struct lock_client_hooks, and answered by session_marker_checked. May be NULL. */
	uint64_t (*check_marker)(void *context);
	/* As in struct lock_client_hooks. May be NULL. */
	bool (*changed)(void *context, enum change_kind kind, const char *key, int64_t made_by_ms);
	/* These three are as in struct lock_client_hooks. Each may be NULL, the second if no token is asked for. */
	void (*onehost)(void *context, const char *key, const char *host);
	void (*token_recalled)(void *context, uint64_t handle);
	void (*unordered)(void *context, const char *key, const char *path, const char *host);
	/* As in struct lock_client_hooks. May be NULL. */
	void (*start_describing)(void *context);
};

/* Says which request a reply or a failure belongs to. */
struct ticket {
	unsigned link;
	enum lane lane;
	uint64_t server, session;
	int64_t sent_ms;
	int64_t timeout_ms; /* give up on the request after this long */
	int64_t took_us;    /* the driver may set it before it hands in a reply; 0 if it does not know */
	char address[LIMIT_LABEL_BYTES + 1];
};

struct session;

/* Both arguments, and the strings in them, must outlive the session. Returns NULL if memory is short. */
struct session *session_new(const struct session_config *config, const struct session_hooks *hooks, int64_t now);
void session_free(struct session *session);

/* Returns CALL_NEEDS_PUBLISH, or CALL_PENDING: the call then comes out of session_next_finished, perhaps at once. */
int session_submit(struct session *session, struct lock_call *call, int64_t now);
/* Ends a lock call or query with `reason`, a negative errno, unless it has its answer. No lock is left behind.
 * As on Linux, -EINTR ends only a wait: a server gets a moment to answer, and a try or a query goes on. But a try whose
 * refresh then drags on ends with -ENOLCK, so that its caller can be killed. */
void session_cancel(struct session *session, struct lock_call *call, int reason, int64_t now);
/* Marks the handle's locks on the key as going, ahead of a CALL_RELEASE that cannot be submitted yet. */
void session_expect_release(struct session *session, const char *key, uint64_t handle);
struct lock_call *session_next_finished(struct session *session);
/* The link on whose LANE_OPS a call that was just submitted waits, if its caller can afford to make that request: one
 * that gets no reply must be over by the call's deadline. Otherwise 0. */
unsigned session_call_link(const struct lock_call *call, int64_t now);

/* When this lane next has something to send: NEVER if it has nothing, or has a request in flight. */
int64_t session_request_due(const struct session *session, unsigned link, enum lane lane);
/* One more than the highest link that was ever used. */
unsigned session_link_count(const struct session *session);
/* Fills in the request, if one is due. It points into the session, and is good until the next call into that.
 * Each ticket must come back exactly once, through session_on_reply, session_on_failure or session_on_denial. */
bool session_next_request(struct session *session, unsigned link, enum lane lane, int64_t now,
			  struct request *ret_request, struct ticket *ret_ticket);
void session_on_reply(struct session *session, const struct ticket *ticket, const struct reply *reply, int64_t now);
void session_on_failure(struct session *session, const struct ticket *ticket, int64_t now);
/* A failure that will last until somebody acts: a key or a certificate was refused. */
void session_on_denial(struct session *session, const struct ticket *ticket, int64_t now);

/* The work that a hook started has ended. The call may have finished meanwhile. */
void session_refreshed(struct session *session, struct lock_call *call, int64_t now);
void session_published(struct session *session, const char *key, int64_t now);
/* See lock_client_marker_checked. */
void session_marker_checked(struct session *session, uint64_t check, struct marker_look marker, int64_t now);
/* See lock_client_set_displaced. */
void session_set_displaced(struct session *session, bool is_displaced, int64_t now);

/* See lock_client_note_change and lock_client_change_sendings. */
void session_note_change(struct session *session, enum change_kind kind, const char *key, int64_t now);
uint64_t session_change_sendings(const struct session *session);

/* See lock_client_has_tokens, lock_client_holds_write_lock and lock_client_note_write_back. */
bool session_has_tokens(const struct session *session);
bool session_holds_write_lock(const struct session *session, const char *key, int64_t offset);
void session_note_write_back(struct session *session, const char *key, const char *path, int64_t cached_ms,
			     int64_t now);

/* See lock_client_begin_descriptions and the two after it. */
bool session_begin_descriptions(struct session *session, lock_user_visitor *visit, void *context);
void session_describe(struct session *session, const struct lock_user *user, const struct lock_label *label);
void session_end_descriptions(struct session *session);

struct fencing_token {
	uint64_t grant; /* names this mount's last grant on the key */
	uint64_t value; /* 0 until a server has given one */
};

/* Keeps the value in `token` if that is for the present grant and the first. Then gives the key's. Returns 0, -EAGAIN
 * in doubt, or -ENODATA if no program has a lock there. */
int session_fencing_token(struct session *session, const char *key, int64_t now, struct fencing_token *token);
/* Returns whether the key has a server now. */
bool session_server_of(const struct session *session, const char *key, char ret_address[LIMIT_LABEL_BYTES + 1]);
void session_each_server(const struct session *session, void (*visit)(void *context, const char *address),
			 void *context);

int64_t session_tick_due(const struct session *session);
void session_tick(struct session *session, int64_t now);

/* Until this time, nothing that the mount holds is in doubt. NEVER if it holds nothing. */
int64_t session_safe_until(const struct session *session);
/* The first time after `after` at which more of it comes into doubt, or NEVER. */
int64_t session_next_doubt(const struct session *session, int64_t after);
/* Visits what is in doubt at `now`; with NEVER, everything that is held. A handle may be visited more than once. */
void session_each_in_doubt(const struct session *session, int64_t now, held_lock_visitor *visit, void *context);
/* See lock_client_holds_in_doubt. */
bool session_holds_in_doubt(const struct session *session, const char *key, uint64_t handle, int64_t now,
			    int64_t *ret_cutoff_ms);

/* Renames with path keys. The caller takes a guard (CLASS_NAME or CLASS_TREE, MODE_WRITE, WHOLE_FILE) on each of the
 * one or two keys that this gives, in order. It then renames, calls session_move, and unlocks the guards. It submits
 * no other call on those keys meanwhile. */
size_t session_keys_to_guard(const struct session *session, const char *from, const char *to, bool tree, bool exchange,
			     const char *ret_keys[2]);
/* Whether this mount has a guard on the key that is not in doubt. If the first stands, so does the second. */
bool session_guards(const struct session *session, const char *key, int64_t now);
void session_move(struct session *session, const char *from, const char *to, bool tree, int64_t now);
/* The same for RENAME_EXCHANGE, with a guard on both. */
void session_exchange(struct session *session, const char *one, const char *other, bool tree, int64_t now);

/* Fails every call with -ENOLCK, drops every lock and tells the servers. The phase is PHASE_CLOSED once they know. */
void session_close(struct session *session, int64_t now);

/* See lock_call.refresh. */
uint64_t session_refresh_counter(const struct session *session);
void session_report(const struct session *session, int64_t now, struct session_report *ret_report);
/* Whether the link has ops that are not acknowledged, for tests. */
bool session_has_ops(const struct session *session, unsigned link);
/* The table's view of a key, for tests; NULL if the mount has nothing on it. */
const struct lock_file *session_file(const struct session *session, const char *key, enum lock_mode *ret_delegation);
