/* What the authority's own source files share. */
#pragma once

#include "core/bounds.h"
#include "core/change_log.h"
#include "core/conflict.h"
#include "core/key.h"
#include "core/queue.h"
#include "core/table.h"
#include "core/timing.h"
#include "server/authority/inspect.h"

#include <string.h>

struct queued_event {
	STAILQ_ENTRY(queued_event) entry;
	int64_t posted_ms;
	struct event event;
	char key[]; /* then its host and its path */
};

/* What the sessions of one volume share. It lasts as long as any of them is remembered. */
struct volume_state {
	struct change_log log;
	uint64_t urgent_through; /* the position of the last notice that does not wait for a grant */
	bool ignores_case;	 /* as one of them has said */
	size_t peer_count;
	UT_hash_handle hh;
	char id[];
};

/* A session, as this server knows it. */
struct peer {
	struct lock_party party;
	UT_hash_handle hh;
	char *host, *mountpoint, *volume;  /* NULL until it introduces itself */
	struct volume_state *volume_state; /* likewise */
	char *release;			   /* NULL unless it has said */
	char key_id[SHOWN_KEY_ID_BYTES];   /* of the key that sealed its last request */
	uint64_t marker_inode;
	uint64_t marker_seen; /* the marker's inode number, as it last told it; 0 if it never has */

	/* Its standing. An ended session is served no more; its locks stay until that is durable and its lease is over.
	 */
	bool reported; /* `roster` is known */
	enum roster_state roster;
	bool ended, closed;
	const char *end_reason;
	int64_t heard_ms, expires_ms, roster_changed_ms;
	unsigned tasks_asked, tasks_queued; /* bits of roster_action */
	TAILQ_ENTRY(peer) task_entry;

	/* The streams. */
	uint64_t serial, park_serial;
	uint64_t applied;
	uint64_t events_seen, events_sent, events_made;
	STAILQ_HEAD(, queued_event) events;
	void *parked; /* a connection */
	uint64_t parked_epoch;
	int64_t parked_ms, parked_until_ms;
	bool hung_up, has_news;
	bool parked_in_recovery; /* the parked request's sender believes that this server is recovering */
	LIST_ENTRY(peer) news_entry;

	uint64_t features; /* that it and this server both have */

	/* Change notices. */
	uint64_t changes_told; /* a cursor in its volume's log */
	int64_t next_urgent_ms;
	bool has_had_company; /* its volume may have had another session since it came */

	/* Questions. */
	LIST_HEAD(, question) questions;
	int64_t round_trip_ms;
	int64_t unheard_since_ms; /* when it was first asked one since its last request, or 0 */
	struct permit *permits;	  /* hash */

	/* Roll calls. It is asked one at a time. */
	uint64_t roll_call_asked, roll_call_answered;
	struct marker_look marker; /* its last answer */

	/* Descriptions: the numbers of the last questions. */
	uint64_t description_asked, description_answered;

	/* Slots. */
	uint64_t offered, claiming, claimed, to_withdraw;
	uint64_t awaited; /* it may hold locks there from an earlier owner */
	int64_t awaited_until_ms;

	struct waiter *waiters; /* hash */
	size_t waiting_guards;
	LIST_HEAD(, reservation) reservations;
	size_t reservation_count;
	LIST_HEAD(, key) packed_keys; /* their locks count in `party.span_count`, but have no owner there */
};

/* A key's only lock, while nothing else goes on there; see packed.c. */
struct packed_lock {
	struct peer *peer;
	LIST_ENTRY(key) by_peer;
	uint64_t owner;
	struct range range;
	int64_t since_ms;
	char *label;
	int32_t pid, incarnation;
	uint8_t class, mode;
	bool onehost, coherent;
};

struct key {
	union {
		struct { /* unless `is_packed` */
			struct lock_file file;
			struct lock_queue queue;
		};
		struct packed_lock packed;
	};
	LIST_HEAD(, reservation) reservations;
	LIST_HEAD(, question) questions;
	UT_hash_handle hh;
	TAILQ_ENTRY(key) entry;	     /* in the list that `list` names */
	struct spellings *spellings; /* NULL unless its volume ignores case */
	struct key *next_spelling;   /* a ring, perhaps of this key alone */
	uint64_t serial;
	uint64_t last_user;
	uint64_t fresh_for; /* the session that has seen all that was released here */
	int64_t exclusive_after_ms, shared_after_ms, permit_after_ms, idle_since_ms;
	uint8_t list, slot;
	bool is_packed; /* never with a waiter, a reservation or spellings, nor during an op that names it */
	char name[];
};

enum key_list { KEYS_IDLE, KEYS_CONTENDED, KEYS_GUARDED, KEY_LISTS, KEYS_UNLISTED = KEY_LISTS };

/* While one stands, the server's copy of that session's locks on the key may be out of date. */
struct reservation {
	struct key *key;
	struct peer *peer;
	enum lock_mode delegation;
	bool handing_in; /* between a first and a last assert */
	bool recalled;
	int64_t since_ms;
	LIST_ENTRY(reservation) by_key, by_peer;
};

struct waiter {
	struct lock_wait wait;
	struct key *key;
	uint64_t call, stamp;
	uint64_t arrival; /* the authority's `arrivals` when it came; only a question from then on counts for it */
	int64_t arrived_ms;
	enum wait_style style;
	bool query, delegate, told_onehost;
	int32_t pid;
	char *label;
	struct queued_event *answer; /* allocated up front, so that a grant can always be told */
	UT_hash_handle hh;
};

enum verdict {
	VERDICT_FREE,
	VERDICT_UNKNOWN, /* a recall, a recovery, a revocation, a rename, an answer or a close will soon decide */
	VERDICT_TAKEN,
};

/* One look at what is in the way of a try, a query or a guard. */
struct inquiry {
	struct authority *authority;
	const struct waiter *waiter;
	unsigned open_questions;
};

enum { WRITE_BACK_SLOTS = 4093 };

/* The last write-back of a file's mapped pages; see write_backs.c. */
struct write_back {
	uint64_t key_hash, session;
	int64_t made_ms;
};

struct authority {
	struct authority_hooks hooks;
	uint64_t features;
	int64_t lease_ms, longest_lease_ms;
	int64_t now; /* of the call in progress */

	uint64_t service, server, epoch, epoch_shown;
	bool shared;
	struct member members[LIMIT_MEMBERS];
	size_t member_count;
	int64_t valid_until_ms, last_valid_ms, no_revoke_before_ms, no_delegation_before_ms, ticked_ms;
	int64_t no_permit_before_ms;

	uint64_t owned, recovering, blind;
	int64_t blind_until_ms;
	bool has_parked_in_recovery; /* some peer may have */
	int64_t next_foreign_notice_ms;
	struct {
		uint64_t epoch;
		size_t awaited;		 /* sessions */
		uint64_t fencing_tokens; /* given in that epoch */
	} slots[SLOT_COUNT];

	struct peer *peers; /* hash */
	TAILQ_HEAD(, peer) with_tasks;
	LIST_HEAD(, peer) with_news;

	struct volume_state *volumes;  /* hash */
	uint64_t last_change_position; /* in the logs that have been freed */

	struct lock_table table;
	struct key *keys; /* hash, in the order of their serials */
	TAILQ_HEAD(key_head, key) key_lists[KEY_LISTS];
	struct spellings *spellings; /* hash */
	uint64_t key_serial;
	uint64_t arrivals;	 /* counts calls, and so numbers questions */
	struct key *listed_last; /* where the last page of a listing ended */

	struct authority_counters counters;
	uint64_t roll_calls, descriptions; /* counts of them, which so number them */

	struct write_back write_backs[WRITE_BACK_SLOTS];

	/* Room for the reply that is being made. Only what comes before `batch` starts as zero. */
	struct event batch[LIMIT_BATCH];
	struct witness witnesses[LIMIT_WITNESSES];
	char reason[LIMIT_REASON_BYTES];
};

static inline struct peer *peer_of(const struct lock_party *party)
{
	return CONTAINER_OF(party, struct peer, party);
}

static inline struct key *key_of(const struct lock_file *file)
{
	return CONTAINER_OF(file, struct key, file);
}

static inline struct waiter *waiter_of(const struct lock_wait *wait)
{
	return CONTAINER_OF(wait, struct waiter, wait);
}

/* For a walk over every key of one file, from `first` on. */
static inline struct key *spelling_after(const struct key *key, const struct key *first)
{
	return key->next_spelling == first ? NULL : key->next_spelling;
}

static inline bool is_valid(const struct authority *authority)
{
	return authority->server && authority->now < authority->valid_until_ms;
}

/* Whether its mount may be dead, so that its waiters count for nothing. */
static inline bool peer_is_absent(const struct authority *authority, const struct peer *peer)
{
	return peer->ended || peer->hung_up || authority->now >= peer->expires_ms ||
	       authority->now - peer->heard_ms > WAITER_ABSENT_MS;
}

static inline bool peer_is_silent(const struct authority *authority, const struct peer *peer)
{
	return authority->now >= later(peer->heard_ms + authority->lease_ms, authority->no_revoke_before_ms);
}

static inline bool peer_is_of_volume(const struct peer *peer, const char *volume)
{
	return !peer->ended && peer->volume && volume && strcmp(peer->volume, volume) == 0;
}

/* authority.c: every entry point starts and ends with these. */
void authority_enter(struct authority *authority, int64_t now);
void authority_leave(struct authority *authority);
void authority_notify(struct authority *authority, enum authority_notice notice, const struct peer *peer,
		      const char *text);

/* stream.c */
struct queued_event *event_new(const char *key);
void event_post(struct authority *authority, struct peer *peer, struct queued_event *queued, struct event event);
int event_send(struct authority *authority, struct peer *peer, struct event event);
void stream_note_news(struct authority *authority, struct peer *peer);
void stream_answer_parked(struct authority *authority, struct peer *peer);
/* Answers the parked requests of the mounts that have yet to learn that a recovery is over. */
void stream_announce_recovered(struct authority *authority);
void stream_renew(struct authority *authority, struct peer *peer);
void stream_tick(struct authority *authority, struct peer *peer);
void stream_discard_events(struct peer *peer, uint64_t through);

/* admission.c */
/* Comes before a join is judged. If its marker has another inode number than the volume's mounts gave, they look at
 * theirs again. Returns true, with the reply, while the join must wait for that or be made anew. */
bool admission_defers(struct authority *authority, const struct request *request, struct reply *ret_reply);
/* Judges a join. Fills in the refusal only if it returns false. */
bool admission_allows(struct authority *authority, const struct introduction *introduction, struct reply *ret_refusal);
/* Counts and reports a request that is meant for another service. */
void admission_refuse_foreign(struct authority *authority, const struct request *request, struct reply *ret_refusal);
/* Takes in what a request says about its mount. May revoke this session or another of its volume. */
void admission_introduce(struct authority *authority, struct peer *peer, const struct introduction *introduction);

/* changes.c. Those that return a number give 0 or -ENOMEM. */
/* `volume` may be NULL. */
int changes_join(struct authority *authority, struct peer *peer, const char *volume);
void changes_leave(struct authority *authority, struct peer *peer);
void changes_take(struct authority *authority, struct peer *peer, const struct op *op);
void changes_note_release(struct authority *authority, const struct peer *peer);
/* Locks pass on whose holder has not said what it changed: the session or, with NULL, one of any volume. */
void changes_assume_everything(struct authority *authority, const struct peer *peer);
/* Tells a new session the past at once, while it has nothing cached that this would cost. */
int changes_greet(struct authority *authority, struct peer *peer);
int changes_precede_grant(struct authority *authority, struct peer *peer, const struct key *key, bool *ret_stale);
void changes_tell_urgent(struct authority *authority, struct peer *peer);

/* roll_call.c */
/* The number that the request quotes, or that of a new roll call. */
uint64_t roll_call_number(struct authority *authority, const struct request *request);
/* Asks the mount, if it can be asked and has not been. Returns whether its answer is still to come. */
bool roll_call_ask(struct authority *authority, struct peer *peer, uint64_t number);
void roll_call_take_answer(struct peer *peer, const struct op *op);
/* Adds the progress of the request's roll call to the reply. */
void roll_call_serve(struct authority *authority, const struct request *request, struct reply *reply);

/* roster.c */
struct peer *peer_find(const struct authority *authority, uint64_t session);
/* The session of a request, perhaps not yet confirmed by the store; or NULL, with a status and a reason. */
struct peer *peer_admit(struct authority *authority, const struct request *request, struct reply *ret_refusal);
void peer_revoke(struct authority *authority, struct peer *peer, const char *reason);
void peer_close(struct authority *authority, struct peer *peer);
/* Somebody needs what it has. Returns whether it is about to lose that. */
bool peer_is_in_the_way(struct authority *authority, struct peer *peer);
void peer_tick(struct authority *authority, struct peer *peer);
void peer_free(struct authority *authority, struct peer *peer);

/* slots.c */
int slots_announce(struct authority *authority, struct peer *peer);
void slots_take_claim(struct authority *authority, struct peer *peer, const struct op *op);
void slots_await(struct authority *authority, struct peer *peer, uint64_t awaited);
void slots_finish_recovery(struct authority *authority);

/* keys.c */
struct key *key_find(const struct authority *authority, const char *name);
struct key *key_get(struct authority *authority, const struct peer *peer, const char *name);
void key_relist(struct authority *authority, struct key *key);
/* Call after `peer` has given something up there. */
void key_released(struct authority *authority, struct key *key, const struct peer *peer);
void key_free(struct authority *authority, struct key *key);
void keys_forget_idle(struct authority *authority);
void keys_drop_peer(struct authority *authority, struct peer *peer);
char *label_pack(const struct lock_label *label);
struct lock_label label_unpack(int32_t pid, const char *packed);

/* packed.c */
/* Does nothing unless the key has just one lock, and nothing else going on. It frees the holding. */
void key_pack(struct authority *authority, struct key *key);
/* Takes any key. Returns 0, or -ENOMEM with the key still packed. */
int key_unpack(struct authority *authority, struct key *key);
/* Releases a packed key's lock. */
void key_drop_packed(struct key *key);
struct lock lock_of_packed(const struct packed_lock *packed);

/* spellings.c. Those that return a number give 0 or -ENOMEM. */
/* Takes in whether the session's volume ignores case. It follows changes_join. */
int spellings_learn(struct authority *authority, const struct peer *peer, const struct introduction *introduction);
/* Any key of the file, or NULL. */
struct key *spellings_find(const struct authority *authority, const char *name);
int spellings_link(struct authority *authority, struct key *key);
void spellings_unlink(struct authority *authority, struct key *key);
/* Whether the key may come into use within LIMIT_SPELLINGS. It may free idle spellings other than this one. */
bool spellings_make_room(struct authority *authority, struct key *key);
/* The name that all its spellings share. */
const char *key_folded_name(const struct key *key);
/* The waiter's lock, as it is judged there. A mount numbers the incarnations of each spelling apart. */
struct lock lock_for_spelling(const struct waiter *waiter, const struct key *spelling);

/* delegation.c */
struct reservation *reservation_find(const struct key *key, const struct peer *peer);
struct reservation *reservation_new(struct authority *authority, struct key *key, struct peer *peer);
void reservation_free(struct reservation *reservation);
void delegation_note_use(struct authority *authority, struct key *key, const struct peer *peer,
			 const struct lock *lock);
/* Whether the key has changed hands too lately for an exclusive delegation. */
bool delegation_is_too_soon(const struct authority *authority, const struct key *key);
/* If the file has several spellings, recalls the delegations of them all. */
void delegation_recall_spellings(struct authority *authority, struct key *key);
/* Recalls what hides locks that may conflict with `lock`, except from `peer`, which may be NULL. Returns whether there
 * is any. */
bool delegation_recall_for(struct authority *authority, struct key *key, const struct peer *peer,
			   const struct lock *lock);
enum lock_mode delegation_give(struct authority *authority, struct key *key, struct peer *peer,
			       const struct lock *lock);

/* questions.c */
/* Whether the holding is known to stand, for a try that it is in the way of. If it is too soon to say, the holder is
 * asked. `inquiry` is a struct inquiry. */
bool question_stands(void *inquiry, const struct lock_holding *holding, struct range range);
/* The holding's locks in the range are going, as of that question. */
void question_mark_going(struct lock_holding *holding, uint64_t question, struct range range);
/* Asks the sessions whose delegation of the key has been recalled, so that their answers come with their locks. */
void questions_ask_recalled(struct inquiry *inquiry, struct key *key);
/* Asks with no try in mind. Returns whether an answer is to come. */
bool question_ask_unprompted(struct authority *authority, struct key *key, struct peer *peer);
/* Whether it has asked as much as one look may. */
bool inquiry_is_full(const struct inquiry *inquiry);
void question_take_going(struct authority *authority, struct peer *peer, const struct op *op);
void question_take_answer(struct authority *authority, struct peer *peer, const struct op *op);
void questions_forget_unused(struct authority *authority, struct peer *peer);
void questions_forget_peer(struct peer *peer);
void questions_forget_key(struct key *key);

/* permits.c */
/* Call just before a grant's event is posted. Returns whether that carries a permit. */
bool permit_give(struct authority *authority, const struct key *key, struct peer *peer);
/* The number of the event that gave the session its permit there, or 0 if it has none. */
uint64_t permit_event(const struct key *key, const struct peer *peer);
void permit_note_answer(const struct key *key, struct peer *peer, uint64_t question);
/* Ends those that are due by that time. Returns how many await an answer. */
size_t permits_ask_back(struct authority *authority, struct peer *peer, int64_t due_by_ms);
/* The same for all those on one key. */
size_t permits_ask_back_on(struct authority *authority, struct key *key);
void permits_forget_peer(struct peer *peer);

/* descriptions.c */
void description_take_label(struct authority *authority, struct peer *peer, const struct op *op);
void description_take_end(struct peer *peer, const struct op *op);

/* tokens.c */
static inline bool holding_is_token(const struct lock_holding *holding)
{
	return holding->owner->name.class == CLASS_TOKEN;
}

/* Somebody waits for it. */
void token_recall(struct authority *authority, const struct lock_holding *token);

/* write_backs.c */
void write_back_take(struct authority *authority, struct peer *peer, const struct op *op);

/* obstacles.c */
/* It recalls, asks and revokes as needed. With VERDICT_TAKEN, `*ret_conflict` is the lock in the way. */
enum verdict obstacles_weigh(struct authority *authority, const struct waiter *waiter, struct conflict *ret_conflict);

/* waiters.c */
int waiter_add(struct authority *authority, struct peer *peer, const struct op *op, uint64_t number);
struct waiter *waiter_find(const struct peer *peer, uint64_t call);
bool waiter_judge(struct authority *authority, struct waiter *waiter);
void waiter_free(struct authority *authority, struct waiter *waiter);
/* These two serve every spelling of the key. */
void waiters_serve(struct authority *authority, struct key *key);
void waiters_serve_tries(struct authority *authority, struct key *key);
void waiters_serve_all(struct authority *authority);

/* ops.c. -ENOMEM: the op may be applied again later. */
int op_apply(struct authority *authority, struct peer *peer, const struct op *op, uint64_t number);

/* inspect.c */
void histogram_add(struct histogram *histogram, int64_t ms);
