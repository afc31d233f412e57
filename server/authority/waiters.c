/* Judging lock calls. Every call is a waiter until it has its answer, if only for an instant. */
#include "server/authority/internal.h"

#include <errno.h>
#include <stdlib.h>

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
	if (event.kind == EVENT_GRANTED && !event.delegation && !class_is_guard(lock.class))
		event.permit = permit_give(authority, key, peer);
	event_post(authority, peer, queued, event);
}

static bool grant(struct authority *authority, struct waiter *waiter)
{
	const struct lock_wait *wait = &waiter->wait;
	struct key *key = waiter->key;
	struct event event = { .kind = EVENT_GRANTED, .key = key->name };
	bool is_guard = class_is_guard(wait->lock.class);
	/* Locks and a delegation may follow a rename, and then reach the new name with no grant but its guard's. */
	bool is_stale;
	if (changes_precede_grant(authority, peer_of(wait->party), key, &is_stale) < 0)
		return false;
	event.stale = is_stale && !is_guard;
	if (lock_table_raise(&authority->table, &key->file, wait->party, &wait->lock) < 0)
		return false;
	struct lock_holding *holding = lock_holding_find(&key->file, wait->party, &wait->lock);
	if (!holding->since_ms)
		holding->since_ms = authority->now;
	holding->pid = waiter->pid;
	free(holding->label);
	holding->label = waiter->label;
	waiter->label = NULL;

	if (!is_guard)
		key->fresh_for = wait->party->id;
	if (wait->lock.class == CLASS_TOKEN) {
		authority->counters.token_grants++;
	} else if (!is_guard) {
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

static void explain_onehost(struct authority *authority, struct waiter *waiter, const struct lock_holding *holding)
{
	struct peer *peer = peer_of(waiter->wait.party);
	/* The conflict itself tells a try as much, but for the host, which an older mount would not read. */
	if (!holding || (waiter->wait.brief && !(peer->features & FEATURE_TOKENS)))
		return;
	struct event event = { .kind = EVENT_ONEHOST,
			       .call = waiter->call,
			       .host = peer_of(holding->owner->party)->host };
	waiter->told_onehost = event_send(authority, peer, event) == 0;
}

/* Returns whether the waiter is done; `*ret_granted` says how. */
static bool judge(struct authority *authority, struct waiter *waiter, bool *ret_granted)
{
	struct conflict conflict = { 0 };
	enum verdict verdict = obstacles_weigh(authority, waiter, &conflict);
	if (verdict == VERDICT_FREE && waiter->query) {
		answer(authority, waiter, (struct event){ .kind = EVENT_FREE });
		return true;
	}
	if (verdict == VERDICT_FREE)
		return *ret_granted = grant(authority, waiter);
	if (verdict == VERDICT_TAKEN && conflict.lock.onehost && !waiter->told_onehost)
		explain_onehost(authority, waiter, conflict.holding);
	if (verdict == VERDICT_TAKEN && waiter->wait.brief) {
		refuse(authority, waiter, &conflict);
		return true;
	}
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

/* Spellings take turns, starting after the one that was released, so that a busy one starves no other. */
void waiters_serve(struct authority *authority, struct key *key)
{
	struct key *first = key->next_spelling;
	for (struct key *spelling = first; spelling; spelling = spelling_after(spelling, first))
		lock_queue_serve(&spelling->queue, judge_in_turn, authority);
}

static bool judge_if_brief(void *context, struct lock_wait *wait)
{
	return wait->brief && judge_in_turn(context, wait);
}

void waiters_serve_tries(struct authority *authority, struct key *key)
{
	for (struct key *spelling = key; spelling; spelling = spelling_after(spelling, key))
		lock_queue_serve(&spelling->queue, judge_if_brief, authority);
}

/* Serving a key may move that key, and no other, to another list. */
void waiters_serve_all(struct authority *authority)
{
	for (int list = KEYS_CONTENDED; list <= KEYS_GUARDED; list++) {
		for (struct key *key = TAILQ_FIRST(&authority->key_lists[list]), *next; key; key = next) {
			next = TAILQ_NEXT(key, entry);
			lock_queue_serve(&key->queue, judge_in_turn, authority);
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

static int refuse_at_limit(struct authority *authority, struct peer *peer, uint64_t call)
{
	authority->counters.refusals++;
	return event_send(authority, peer, (struct event){ .kind = EVENT_REFUSED, .call = call });
}

int waiter_add(struct authority *authority, struct peer *peer, const struct op *op, uint64_t number)
{
	if (HASH_COUNT(peer->waiters) >= LIMIT_WAITERS_PER_SESSION ||
	    (op->kind == OP_LOCK && peer->party.span_count >= LIMIT_LOCKS_PER_SESSION))
		return refuse_at_limit(authority, peer, number);
	struct key *key = key_get(authority, peer, op->key);
	if (!key)
		return -ENOMEM;
	if (!spellings_make_room(authority, key))
		return refuse_at_limit(authority, peer, number);
	struct waiter *waiter = waiter_new(authority, peer, key, op);
	if (!waiter)
		return -ENOMEM;
	waiter->call = number;
	peer->waiting_guards += class_is_guard(op->lock.class);
	if (op->kind == OP_LOCK)
		delegation_note_use(authority, key, peer, &op->lock);
	bool brief = waiter->wait.brief;
	if (waiter_judge(authority, waiter))
		return 0;

	authority->counters.conflicts += !brief && op->lock.class != CLASS_TOKEN;
	HASH_ADD(hh, peer->waiters, call, sizeof waiter->call, waiter);
	if (!HASH_ADDED(waiter)) {
		answer(authority, waiter, (struct event){ .kind = EVENT_REFUSED });
		return 0;
	}
	key_relist(authority, key);
	return 0;
}
