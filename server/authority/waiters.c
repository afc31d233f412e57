/* Judging lock calls. Every call is a waiter until it has its answer, if only for an instant. */
#include "core/conflict.h"
#include "server/authority/internal.h"

#include <errno.h>
#include <stdlib.h>

enum verdict {
	VERDICT_FREE,
	VERDICT_UNKNOWN, /* a recall, a recovery, a revocation, a rename, an answer or a close will soon decide */
	VERDICT_TAKEN,
};

struct waiter *waiter_find(const struct peer *peer, uint64_t call)
{
	struct waiter *waiter;
	HASH_FIND(hh, peer->waiters, &call, sizeof call, waiter);
	return waiter;
}

static void release_memory(struct waiter *waiter)
{
	free(waiter->answer);
	free(waiter->label);
	free(waiter);
}

void waiter_free(struct authority *authority, struct waiter *waiter)
{
	if (waiter->hh.tbl)
		HASH_DEL(peer_of(waiter->wait.party)->waiters, waiter);
	peer_of(waiter->wait.party)->waiting_guards -= class_is_guard(waiter->wait.lock.class);
	lock_queue_remove(&waiter->key->queue, &waiter->wait);
	key_relist(authority, waiter->key);
	release_memory(waiter);
}

/* Whether another session is renaming this key, or a directory above it. */
static bool is_guarded(struct authority *authority, const struct key *key, const struct lock_party *party)
{
	const struct key *guarded;
	TAILQ_FOREACH(guarded, &authority->key_lists[KEYS_GUARDED], entry) {
		if (!key_is_within(key->name, guarded->name))
			continue;
		const struct lock_holding *holding;
		LIST_FOREACH(holding, &guarded->file.holdings, by_file) {
			const struct lock_owner *owner = holding->owner;
			if (owner->party == party ||
			    !(owner->name.class == CLASS_TREE || (owner->name.class == CLASS_NAME && guarded == key)))
				continue;
			peer_is_in_the_way(authority, peer_of(owner->party));
			return true;
		}
	}
	return false;
}

/* Whether the key has locks that the server cannot see, and that may be in the way. If so, they are recalled. */
static bool is_delegated(struct inquiry *inquiry, struct key *key)
{
	const struct lock_wait *wait = &inquiry->waiter->wait;
	if (!delegation_recall_for(inquiry->authority, key, peer_of(wait->party), &wait->lock))
		return false;
	if (wait->brief)
		questions_ask_recalled(inquiry, key);
	return true;
}

/* A guard needs a key that no other session uses at all. */
static enum verdict weigh_use(struct inquiry *inquiry, struct key *key)
{
	if (is_delegated(inquiry, key))
		return VERDICT_UNKNOWN;
	enum verdict verdict = VERDICT_FREE;
	const struct lock_holding *holding;
	LIST_FOREACH(holding, &key->file.holdings, by_file) {
		const struct lock_owner *owner = holding->owner;
		if (owner->party == inquiry->waiter->wait.party)
			continue;
		bool passing = peer_is_in_the_way(inquiry->authority, peer_of(owner->party)) ||
			       class_is_guard(owner->name.class);
		if (!passing && !inquiry_is_full(inquiry) && question_stands(inquiry, holding))
			return VERDICT_TAKEN;
		verdict = VERDICT_UNKNOWN;
	}
	return verdict;
}

static enum verdict weigh_guard(struct inquiry *inquiry)
{
	const struct waiter *waiter = inquiry->waiter;
	if (waiter->wait.lock.class == CLASS_NAME)
		return weigh_use(inquiry, waiter->key);
	enum verdict worst = VERDICT_FREE;
	for (struct key *key = inquiry->authority->keys; key && worst != VERDICT_TAKEN; key = key->hh.next) {
		if (key->slot != waiter->key->slot || !key_is_within(key->name, waiter->key->name))
			continue;
		enum verdict verdict = weigh_use(inquiry, key);
		worst = verdict > worst ? verdict : worst;
	}
	return worst;
}

/* The search among a try's conflicts, which a full inquiry cuts short. */
struct try_search {
	struct inquiry *inquiry;
	bool found_standing;
};

static bool ends_search(void *context, const struct lock_holding *holding)
{
	struct try_search *search = context;
	if (inquiry_is_full(search->inquiry))
		return !search->found_standing;
	bool stands = question_stands(search->inquiry, holding);
	search->found_standing |= stands;
	return stands;
}

static enum verdict weigh_conflicts(struct inquiry *inquiry, struct conflict *ret_conflict)
{
	const struct lock_wait *wait = &inquiry->waiter->wait;
	struct try_search search = { .inquiry = inquiry };
	enum conflict_kind kind = conflict_find(&inquiry->waiter->key->file, wait->party, &wait->lock,
						wait->brief ? ends_search : NULL, &search, ret_conflict);
	if (kind == CONFLICT_NONE)
		return VERDICT_FREE;
	const struct lock_party *holder = ret_conflict->holding->owner->party;
	if (holder != wait->party && peer_is_in_the_way(inquiry->authority, peer_of(holder)))
		return VERDICT_UNKNOWN;
	return wait->brief && !search.found_standing ? VERDICT_UNKNOWN : VERDICT_TAKEN;
}

static enum verdict weigh(struct authority *authority, const struct waiter *waiter, struct conflict *ret_conflict)
{
	const struct lock_wait *wait = &waiter->wait;
	struct key *key = waiter->key;
	struct inquiry inquiry = { .authority = authority, .waiter = waiter };
	if (!is_valid(authority) || authority->recovering & SLOT_BIT(key->slot) ||
	    is_guarded(authority, key, wait->party))
		return VERDICT_UNKNOWN;
	if (class_is_guard(wait->lock.class)) {
		ret_conflict->lock = wait->lock;
		return weigh_guard(&inquiry);
	}
	if (is_delegated(&inquiry, key))
		return VERDICT_UNKNOWN;
	return weigh_conflicts(&inquiry, ret_conflict);
}

static void answer(struct authority *authority, struct waiter *waiter, struct event event)
{
	event.call = waiter->call;
	struct queued_event *queued = waiter->answer;
	struct peer *peer = peer_of(waiter->wait.party);
	struct key *key = waiter->key;
	struct lock lock = waiter->wait.lock;
	bool delegate = waiter->delegate && event.kind == EVENT_GRANTED;
	waiter->answer = NULL;
	waiter_free(authority, waiter);
	if (delegate)
		event.delegation = delegation_give(authority, key, peer, &lock);
	event_post(authority, peer, queued, event);
}

static bool grant(struct authority *authority, struct waiter *waiter)
{
	const struct lock_wait *wait = &waiter->wait;
	struct key *key = waiter->key;
	struct event event = { .kind = EVENT_GRANTED, .key = key->name };
	bool is_guard = class_is_guard(wait->lock.class);
	if (!is_guard && changes_precede_grant(authority, peer_of(wait->party), key, &event.stale) < 0)
		return false;
	if (lock_table_raise(&authority->table, &key->file, wait->party, &wait->lock) < 0)
		return false;
	struct lock_holding *holding = lock_holding_find(&key->file, wait->party, &wait->lock);
	if (!holding->since_ms)
		holding->since_ms = authority->now;
	holding->pid = waiter->pid;
	free(holding->label);
	holding->label = waiter->label;
	waiter->label = NULL;

	if (!is_guard) {
		key->fresh_for = wait->party->id;
		authority->counters.grants++;
		histogram_add(&authority->counters.wait, authority->now - wait->since_ms);
	}
	answer(authority, waiter, event);
	return true;
}

static void refuse(struct authority *authority, struct waiter *waiter, const struct conflict *conflict)
{
	struct event event = { .kind = EVENT_CONFLICT, .lock = conflict->lock };
	event.own = conflict->holding && conflict->holding->owner->party == waiter->wait.party;
	event.pid = event.own ? conflict->holding->pid : 0;
	authority->counters.conflicts += !waiter->query;
	answer(authority, waiter, event);
}

/* Returns whether the waiter is done; `*ret_granted` says how. */
static bool judge(struct authority *authority, struct waiter *waiter, bool *ret_granted)
{
	struct conflict conflict = { 0 };
	enum verdict verdict = weigh(authority, waiter, &conflict);
	if (verdict == VERDICT_FREE && waiter->query) {
		answer(authority, waiter, (struct event){ .kind = EVENT_FREE });
		return true;
	}
	if (verdict == VERDICT_FREE)
		return *ret_granted = grant(authority, waiter);
	if (verdict == VERDICT_TAKEN && waiter->wait.brief) {
		refuse(authority, waiter, &conflict);
		return true;
	}
	if (verdict == VERDICT_TAKEN && conflict.lock.onehost && !waiter->told_onehost)
		waiter->told_onehost = event_send(authority, peer_of(waiter->wait.party),
						  (struct event){ .kind = EVENT_ONEHOST, .call = waiter->call }) == 0;
	return false;
}

bool waiter_judge(struct authority *authority, struct waiter *waiter)
{
	bool granted = false;
	return judge(authority, waiter, &granted);
}

static bool judge_in_turn(void *context, struct lock_wait *wait)
{
	struct authority *authority = context;
	/* A lock granted to a dead mount would be out of reach for a whole lease. */
	bool absent = peer_is_absent(authority, peer_of(wait->party));
	bool granted = false;
	if (!absent && waiter_of(wait)->style != WAIT_POLL)
		judge(authority, waiter_of(wait), &granted);
	return granted;
}

void waiters_serve(struct authority *authority, struct key *key)
{
	lock_queue_serve(&key->queue, judge_in_turn, authority);
}

static bool judge_if_brief(void *context, struct lock_wait *wait)
{
	return wait->brief && judge_in_turn(context, wait);
}

void waiters_serve_tries(struct authority *authority, struct key *key)
{
	lock_queue_serve(&key->queue, judge_if_brief, authority);
}

/* Serving a key may move that key, and no other, to another list. */
void waiters_serve_all(struct authority *authority)
{
	for (int list = KEYS_CONTENDED; list <= KEYS_GUARDED; list++) {
		for (struct key *key = TAILQ_FIRST(&authority->key_lists[list]), *next; key; key = next) {
			next = TAILQ_NEXT(key, entry);
			waiters_serve(authority, key);
		}
	}
}

static struct waiter *waiter_new(struct authority *authority, struct peer *peer, struct key *key, const struct op *op)
{
	struct waiter *waiter = malloc(sizeof *waiter);
	if (!waiter)
		return NULL;
	bool query = op->kind == OP_QUERY;
	enum wait_style style = query || class_is_guard(op->lock.class) ? WAIT_NONE : op->wait;
	*waiter = (struct waiter){
		.wait = { .lock = op->lock,
			  .party = &peer->party,
			  .since_ms = authority->now - earlier(op->waited_ms, INT32_MAX),
			  .brief = style == WAIT_NONE },
		.key = key,
		.stamp = op->stamp,
		.arrival = ++authority->arrivals,
		.arrived_ms = authority->now,
		.style = style,
		.query = query,
		.delegate = op->delegate,
		.pid = op->label.pid,
		.label = label_pack(&op->label),
		.answer = event_new(key->name),
	};
	if (waiter->answer && lock_queue_add(&key->queue, &waiter->wait) == 0)
		return waiter;
	release_memory(waiter);
	return NULL;
}

int waiter_add(struct authority *authority, struct peer *peer, const struct op *op, uint64_t number)
{
	if (HASH_COUNT(peer->waiters) >= LIMIT_WAITERS_PER_SESSION ||
	    (op->kind == OP_LOCK && peer->party.span_count >= LIMIT_LOCKS_PER_SESSION)) {
		authority->counters.refusals++;
		return event_send(authority, peer, (struct event){ .kind = EVENT_REFUSED, .call = number });
	}
	struct key *key = key_get(authority, op->key);
	struct waiter *waiter = key ? waiter_new(authority, peer, key, op) : NULL;
	if (!waiter)
		return -ENOMEM;
	waiter->call = number;
	peer->waiting_guards += class_is_guard(op->lock.class);
	if (op->kind == OP_LOCK)
		delegation_note_use(authority, key, peer, &op->lock);
	bool brief = waiter->wait.brief;
	if (waiter_judge(authority, waiter))
		return 0;

	authority->counters.conflicts += !brief;
	HASH_ADD(hh, peer->waiters, call, sizeof waiter->call, waiter);
	if (!HASH_ADDED(waiter)) {
		answer(authority, waiter, (struct event){ .kind = EVENT_REFUSED });
		return 0;
	}
	key_relist(authority, key);
	return 0;
}
