/* The protocol's messages. docs/protocol.md explains them; core/wire.h turns them into JSON.
 *
 * A session and a server share two numbered streams: ops go up and events come down. Each side repeats what the
 * other has not acknowledged and skips what it has seen, so lost, late and repeated messages are harmless.
 * Zero, false and NULL are every field's default.
 */
#pragma once

#include "core/lock.h"

#include <stddef.h>

enum { PROOF_BYTES = 16 };

/* Additions to version 1 of the wire, which refuses an unknown op or event. Each side names those that it has in every
 * message, and one is used only if both do. */
enum feature {
	FEATURE_QUESTIONS = 1 << 0, /* EVENT_QUESTION, OP_GOING and OP_ANSWER, in place of OP_CLOSING */
	FEATURE_MARKERS = 1 << 1,   /* roll calls, with EVENT_CHECK_MARKER and OP_MARKER */
	FEATURE_CHANGES = 1 << 2,   /* OP_CHANGE and EVENT_CHANGE */
	FEATURE_PERMITS = 1 << 3,   /* a grant's `permit` */
	FEATURE_TOKENS = 1 << 4,    /* CLASS_TOKEN, `coherent`, EVENT_TOKEN_RECALL, OP_WRITE_BACK and EVENT_UNORDERED */
	FEATURE_DESCRIPTIONS = 1 << 5, /* EVENT_DESCRIBE, OP_LABEL and OP_DESCRIBED */
	ALL_FEATURES = FEATURE_QUESTIONS | FEATURE_MARKERS | FEATURE_CHANGES | FEATURE_PERMITS | FEATURE_TOKENS |
		       FEATURE_DESCRIPTIONS,
};

/* Under overload a server serves a request of up to this size first, if it has no ops or asks to be parked. */
enum { KEEPALIVE_BYTES = 4096 };

enum change_kind {
	CHANGE_EVERYTHING, /* with no key: any file or name may have changed */
	CHANGE_FILE,	   /* its data or attributes */
	CHANGE_NAME,	   /* with path keys: the file or directory that had this name has lost it */
	CHANGE_TREE,	   /* the same, and it took what was below it along */
};

/* A notice of a change. Its key is that of its op or event. */
struct change {
	enum change_kind kind;
	uint64_t origin; /* the mount or server that first told of it */
	uint64_t serial; /* rises with each notice of that origin */
	int64_t age_ms;	 /* at least this long has passed since the change */
};

/* Whether the notice also travels with no lock. */
static inline bool change_is_urgent(enum change_kind kind)
{
	return kind == CHANGE_NAME || kind == CHANGE_TREE;
}

/* What a mount found when it looked for its volume's marker. */
enum marker_state {
	MARKER_IS_UNKNOWN, /* it could not look, as its backing hangs or has failed; or it cannot be asked */
	MARKER_IS_PRESENT,
	MARKER_IS_GONE,
	MARKER_IS_CHANGED, /* it is damaged, or is not the one that was mounted */
};

struct marker_look {
	enum marker_state state;
	uint64_t inode; /* with MARKER_IS_PRESENT */
};

static inline bool marker_state_is_bad(enum marker_state state)
{
	return state == MARKER_IS_GONE || state == MARKER_IS_CHANGED;
}

enum wait_style {
	WAIT_NONE, /* a try: it waits only for a recall, a recovery, a holder's answer or a close */
	WAIT_WAKE, /* granted as soon as its turn comes */
	WAIT_POLL, /* listed as waiting, but judged only on OP_RETRY */
};

enum op_kind {
	OP_LOCK,       /* key, lock, label, wait, waited_ms, stamp, delegate. Never weakens what the owner holds */
	OP_QUERY,      /* key, lock */
	OP_RETRY,      /* call */
	OP_CANCEL,     /* call */
	OP_UNLOCK,     /* key, lock (owner, class, range) */
	OP_DOWNGRADE,  /* key, lock (owner, class, range): its write locks there become read locks */
	OP_CLOSING,    /* key, lock (owner, class): these locks may be about to go */
	OP_ASSERT,     /* key, first, last, delegation; lock, label, closing and going unless lock.mode is MODE_NONE */
	OP_CLAIM,      /* slots, epoch: takes up an offer; the asserts of those slots follow */
	OP_CLAIMED,    /* slots, epoch: they are complete */
	OP_WAITS,      /* asks for the wait-for graph */
	OP_CLOSE,      /* ends the session */
	OP_GOING,      /* key, lock (owner, class, range), question: these go once their data is published */
	OP_ANSWER,     /* key, question: the session's other locks there stand */
	OP_MARKER,     /* question, marker: from a look that began after the event came */
	OP_CHANGE,     /* key, change */
	OP_WRITE_BACK, /* key, label.path, change.age_ms, waited_ms: of mapped pages that had been cached that long */
	OP_LABEL,      /* key, lock (owner, class; a mode if it is of a wait), label */
	OP_DESCRIBED,  /* question: the labels that it asked for have been sent */
};

struct op {
	enum op_kind kind;
	const char *key;
	struct lock lock;
	struct lock_label label;
	uint64_t call; /* the number of an OP_LOCK or OP_QUERY */
	enum wait_style wait;
	int64_t waited_ms;	   /* so that a call that is sent again keeps its place */
	uint64_t stamp;		   /* not 0 if the caller holds locks, and so could be part of a deadlock */
	bool delegate;		   /* a delegation is welcome */
	bool first, last;	   /* a run of asserts replaces all that the session has on the key */
	bool closing;		   /* as OP_CLOSING */
	bool going;		   /* as OP_GOING */
	enum lock_mode delegation; /* what the session keeps after the last assert */
	uint64_t slots, epoch;
	uint64_t question;
	struct marker_look marker;
	struct change change;
};

enum event_kind {
	EVENT_GRANTED,	    /* call, key, stale, delegation, permit */
	EVENT_CONFLICT,	    /* call, lock, own, pid */
	EVENT_FREE,	    /* call: a query found nothing in the way */
	EVENT_REFUSED,	    /* call: a limit was reached */
	EVENT_RECALL,	    /* key */
	EVENT_OFFER,	    /* slots, epoch, blind: this server owns the slots, and awaits a claim */
	EVENT_WITHDRAW,	    /* slots */
	EVENT_EDGE,	    /* edge */
	EVENT_ONEHOST,	    /* call, host: that host's use of a onehost file is in its way */
	EVENT_QUESTION,	    /* key, question: do the session's locks there still stand? */
	EVENT_CHECK_MARKER, /* question: the number of a roll call */
	EVENT_CHANGE,	    /* key, change */
	EVENT_TOKEN_RECALL, /* key */
	EVENT_UNORDERED,    /* key, host, path: that host and this one have written back pages with no lock between */
	EVENT_DESCRIBE,	    /* question, key or none for all: who is behind the locks and waits? */
};

struct event {
	enum event_kind kind;
	uint64_t after; /* the last op applied when this happened */
	uint64_t call;
	const char *key;
	bool stale;  /* another session may have used the key since this one last did */
	bool permit; /* a release there may return before it is acknowledged */
	enum lock_mode delegation;
	struct lock lock; /* the one in the way; its owner is left out */
	bool own;	  /* it belongs to the asking session, and `pid` holds it */
	int32_t pid;
	uint64_t slots, epoch;
	bool blind; /* the server has no roster from before, so it cannot vouch for a lapsed lease */
	struct wait_edge edge;
	uint64_t question;
	struct change change;
	const char *host, *path; /* for people; may be NULL */
};

/* Sent until a server has accepted the session. */
struct introduction {
	const char *host;
	const char *mountpoint;
	const char *volume;
	const char *release;   /* of latchfs; NULL from 0.1.0 */
	uint64_t marker_inode; /* names the volume's inode numbering; 0 with path keys */
	uint64_t marker_seen;  /* the marker's inode number now; 0 with path keys, or without FEATURE_MARKERS */
	bool ignores_case;     /* path keys that differ only in case name one file */
	uint64_t kernel;       /* see struct lock_party */
};

struct request {
	uint64_t service; /* 0: any */
	uint64_t server;  /* the incarnation that these streams are with; 0 only asks who is there */
	uint64_t session;
	uint8_t proof[PROOF_BYTES]; /* the secret whose hash is `session` */
	uint64_t serial;	    /* rises with each request, so that a replay renews nothing */
	uint64_t epoch;		    /* of the member list that the mount has */
	int64_t join;		    /* a recent `clock` of this server, while the session is not yet enrolled */
	struct introduction introduction;
	int64_t park_ms; /* hold the reply for up to this long while there is no event */
	uint64_t seen;	 /* the last event handled */
	uint64_t first_op;
	size_t op_count;
	const struct op *ops;
	uint64_t features;
	int64_t round_trip_ms; /* to this server, lately */
	bool recovering;       /* as the server last said; it parks no request that is behind on this */
	bool calls_roll;       /* with no `server`: have the mounts, or those of `volume`, check their markers */
	uint64_t roll_call;    /* with that or `join`: the number that this server gave, or 0 to start one */
};

enum reply_status {
	STATUS_RETRY,	  /* nothing was applied or renewed; ask again soon */
	STATUS_OK,	  /* the lease is renewed for `slots` */
	STATUS_ELSEWHERE, /* this is not the incarnation that was asked for; see `members` */
	STATUS_LOST,	  /* the session has ended */
	STATUS_STRANGER,  /* the roster was lost; the session may join again */
	STATUS_REFUSED,	  /* this mount may not use this server */
};

struct member {
	uint64_t server;     /* random, and new each time that a latchd starts or rejoins */
	const char *address; /* HOST:PORT or a URL; "" for a single server, meaning the address just used */
};

/* A mount that stands for all those of its volume with the same state. */
struct witness {
	const char *host, *mountpoint, *volume;
	bool path_keys;
	struct marker_look marker;
};

struct reply {
	enum reply_status status;
	const char *reason; /* for people; with any status but STATUS_OK */
	uint64_t service, server, epoch;
	int64_t lease_ms;
	int64_t clock;	     /* the server's own, never 0 */
	size_t member_count; /* 0 if the mount's list is current */
	const struct member *members;
	uint64_t slots;
	uint64_t applied; /* the last op applied; every event that it caused is in this reply or an earlier one */
	uint64_t first_event;
	size_t event_count;
	const struct event *events;
	uint64_t features;
	bool recovering;     /* it grants nothing yet in some of `slots` */
	uint64_t roll_call;  /* the number to ask again with; 0 if none was held */
	uint64_t unanswered; /* live mounts that have yet to answer it */
	size_t witness_count;
	const struct witness *witnesses;
	uint64_t numbering; /* to a join: its inode numbers are the volume's, so join with this `marker_inode` */
};
