/* The lock client as the mount sees it: a session, with the threads and connections that drive it.
 *
 * Every function may be called from any thread. Lock order: the caller's locks that a hook or a visitor takes come
 * AFTER the client's mutex, so hold none of them while calling in.
 */
#pragma once

#include "lockclient/call.h"
#include "lockclient/http/transport.h"
#include "lockclient/user.h"

struct lock_client;

struct lock_client_hooks {
	void *context;

	/* These run under the client's mutex. They must not block or call the client. */
	void (*describe)(void *context, uint64_t handle, int32_t pid, struct label_buffer *label);
	/* Once for each lost lock. All are reported before lock_client_is_safe can be true again. */
	void (*lost)(void *context, const struct held_lock *held, const char *cause);
	/* A call met another host's use of a onehost file. `host` is NULL if the server does not say. */
	void (*onehost)(void *context, const char *key, const char *host);
	/* The token that was taken through this handle is to be unlocked. It may come before the call's `done`, and
	 * again. */
	void (*token_recalled)(void *context, uint64_t handle);
	/* That host and this one have written back pages of a file with no lock between. The last two may be NULL. */
	void (*unordered)(void *context, const char *key, const char *path, const char *host);
	/* May be NULL. Starts a job that calls lock_client_begin_descriptions. */
	void (*start_describing)(void *context);
	void (*standing_changed)(void *context); /* some doubt has ended: in a renewal, a release or a loss */
	/* May be NULL. Asked just before any grant but a guard's or a token's is taken, with `call->refresh` set.
	 * Returns 0 to take it, -errno to end the call with nothing changed, or GRANT_NEEDS_REFRESH:
	 * lock_client_refreshed must then follow, exactly once, and only after it is this asked again. If `call->needs`
	 * is above `call->published`, the grant is a downgrade: raise `published`, start that publish, and report it as
	 * a refresh. */
	int (*admit)(void *context, struct lock_call *call);
	/* Starts to publish the key up to PUBLISHED_ALL, before its delegation goes back. After 0,
	 * lock_client_published must follow, exactly once, and `key` is good until then. After -errno it is asked again
	 * shortly. */
	int (*start_publish)(void *context, const char *key);
	/* May be NULL. Starts a look at the volume's marker. Returns the least `check` with which
	 * lock_client_marker_checked can report a look that began after this call. */
	uint64_t (*check_marker)(void *context);
	/* May be NULL. Another mount had made this change by that time; `key` is NULL with CHANGE_EVERYTHING. Returns
	 * false if nothing can be cached yet. Otherwise the next grant from a server asks for a refresh. */
	bool (*changed)(void *context, enum change_kind kind, const char *key, int64_t made_by_ms);

	/* Publish what lock_client_each_in_doubt names. It runs on a thread of its own, and may call the client. */
	void (*entered_doubt)(void *context);
};

/* Asks the servers in turn, once each, which service they are. Starts no thread. Returns 0 or the last
 * transport error, with one line for people in `error`. */
int lock_client_identify(const char *const *servers, size_t server_count, const struct transport_config *transport,
			 int64_t timeout_ms, uint64_t *ret_service, char error[ERROR_BYTES]);

/* Starts threads, so call it after any fork. The arguments must outlive the client. Returns 0 or -errno. */
int lock_client_start(const struct session_config *config, const struct transport_config *transport,
		      const struct lock_client_hooks *hooks, struct lock_client **ret_client);
/* Waits for a server to accept the session. Returns 0, -ETIMEDOUT or -EACCES, with one line in `error`. */
int lock_client_await(struct lock_client *client, int64_t timeout_ms, char error[ERROR_BYTES]);
/* Ends every call with -ENOLCK and releases every lock, waiting up to `timeout` for the servers. Later calls
 * fail. No hook runs after it returns. */
void lock_client_close(struct lock_client *client);
void lock_client_free(struct lock_client *client);

/* Returns the call's result (0 or -errno), CALL_NEEDS_PUBLISH or CALL_PENDING. It may spend one round trip on the
 * calling thread, but not past the call's deadline, and never waits for another holder. After CALL_PENDING the call
 * belongs to `done`, which runs exactly once, on any thread, with no lock held, perhaps before this returns; it must
 * not block or submit. */
int lock_client_submit(struct lock_client *client, struct lock_call *call);
/* Ends a lock call or query with `reason` (-EINTR, -EIO), unless it has its answer. Safe before the submit, during
 * it and after `done`, for as long as the call's memory lives. Never runs `done` on the calling thread, so a FUSE
 * interrupt callback may use it. */
void lock_client_cancel(struct lock_client *client, struct lock_call *call, int reason);
/* Makes tries wait for the handle's locks on the key, whose CALL_RELEASE must follow. Safe during a rename. */
void lock_client_expect_release(struct lock_client *client, const char *key, uint64_t handle);

/* These report the end of what a hook started, whether it worked or not. They make no request, but may run any call's
 * `done`. They are safe after lock_client_close, and must come before lock_client_free. */
/* Safe after `done` too, for as long as the call's memory lives. */
void lock_client_refreshed(struct lock_client *client, struct lock_call *call);
void lock_client_published(struct lock_client *client, const char *key);
/* Reports each look at the marker, asked for or not. */
void lock_client_marker_checked(struct lock_client *client, uint64_t check, struct marker_look marker);
/* Whether another volume has taken over the directory. If so every lock is lost, and calls for more give -ENOLCK. */
void lock_client_set_displaced(struct lock_client *client, bool is_displaced);

/* This mount has made a change, which other hosts can now see. Each later release tells of it. It makes no request. */
void lock_client_note_change(struct lock_client *client, enum change_kind kind, const char *key);
/* Rises whenever notices are sent. While it stands, a change that was noted need not be noted again. No mutex. */
uint64_t lock_client_change_sendings(struct lock_client *client);

/* False if there is no server, or one that is known to have no tokens. */
bool lock_client_has_tokens(struct lock_client *client);
/* Whether any owner on this mount has an fcntl write lock on that byte. */
bool lock_client_holds_write_lock(struct lock_client *client, const char *key, int64_t offset);
/* Mapped pages of a file with no token are being written back, which were cached at that time. `path` is printable. */
void lock_client_note_write_back(struct lock_client *client, const char *key, const char *path, int64_t cached_ms);

/* The fence's fast path, with no mutex: nothing that this mount holds is in doubt at this instant.
 * Check this first and the marks left by `lost` second. */
bool lock_client_is_safe(struct lock_client *client);
/* Visits, under the client's mutex, each lock that is in doubt now. A handle may be visited more than once. */
void lock_client_each_in_doubt(struct lock_client *client, held_lock_visitor *visit, void *context);
/* The same, for every lock. */
void lock_client_each_held(struct lock_client *client, held_lock_visitor *visit, void *context);
/* Whether the handle has a lock on the key that is in doubt now; with handle 0, whether the mount has any lock or
 * unpublished delegation there that is. If so, it gives held_lock.cutoff_ms, unless `ret_cutoff_ms` is NULL. */
bool lock_client_holds_in_doubt(struct lock_client *client, const char *key, uint64_t handle, int64_t *ret_cutoff_ms);

struct key_rename {
	const char *from, *to;
	bool directory; /* either name is one */
	bool exchange;
	int (*perform)(void *context); /* the backing's rename: 0 or -errno */
	void *context;

	/* The client's own; zero at first. */
	uint64_t guard_owner;
	const char *first_guard;
};

/* A rename with path keys; it blocks. Meanwhile the caller starts no other rename and submits no call on a key at or
 * below either name, and on success it uses the new keys from then on. Returns what `perform` did, -EBUSY if another
 * host has locks there, or -ENOLCK. */
int lock_client_rename(struct lock_client *client, struct key_rename *rename);
/* For `perform`, as late as it can ask: whether other hosts are still kept off the names. If not, give -ENOLCK. */
bool lock_client_rename_holds_guard(struct lock_client *client, const struct key_rename *rename);

/* A listing wants to know who is behind some locks and waits. The first visits those, under the client's mutex, and
 * returns false if none is wanted. Otherwise the second may follow for each, and the third must. One thread at a time.
 */
bool lock_client_begin_descriptions(struct lock_client *client, lock_user_visitor *visit, void *context);
void lock_client_describe(struct lock_client *client, const struct lock_user *user, const struct lock_label *label);
void lock_client_end_descriptions(struct lock_client *client);

/* Visits, under the client's mutex, each lock server that the mount knows. */
void lock_client_each_server(struct lock_client *client, void (*visit)(void *context, const char *address),
			     void *context);
void lock_client_report(struct lock_client *client, struct session_report *ret_report);
