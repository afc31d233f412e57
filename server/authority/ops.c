/* What each op does. */
#include "core/conflict.h"
#include "core/deadlock.h"
#include "server/authority/internal.h"

#include <errno.h>
#include <stdlib.h>

static int lower(struct authority *authority, struct peer *peer, const struct op *op)
{
	struct key *key = key_find(authority, op->key);
	struct lock_holding *holding = key ? lock_holding_find(&key->file, &peer->party, &op->lock) : NULL;
	if (!holding)
		return 0;
	if (op->kind == OP_CLOSING) {
		holding->closing_until_ms = authority->now + CLOSE_GRACE_MS;
		return 0;
	}
	int64_t since_ms = holding->since_ms;
	enum lock_mode mode = op->kind == OP_UNLOCK ? MODE_NONE : MODE_READ;
	if (lock_table_lower(&authority->table, holding, op->lock.range, mode) < 0)
		return -ENOMEM;
	if (class_is_programs(op->lock.class) && !lock_holding_find(&key->file, &peer->party, &op->lock))
		histogram_add(&authority->counters.hold, authority->now - since_ms);
	key_released(authority, key, peer);
	return 0;
}

static void clear_session_from(struct authority *authority, struct key *key, struct peer *peer)
{
	for (struct lock_wait *wait = key->queue.waits, *next; wait; wait = next) {
		next = wait->next;
		if (wait->party == &peer->party)
			waiter_free(authority, waiter_of(wait));
	}
	for (struct lock_holding *holding = LIST_FIRST(&key->file.holdings), *next; holding; holding = next) {
		next = LIST_NEXT(holding, by_file);
		if (holding->owner->party == &peer->party)
			lock_table_drop(&authority->table, holding);
	}
}

static bool is_of_another_session(void *party, const struct lock_span *span, bool onehost)
{
	return span->holding->owner->party != party;
}

/* Only a roster that was lost, or a faulty mount, can lead here. The session that came first keeps its lock. */
static bool contradicts(const struct key *key, struct peer *peer, const struct lock *lock)
{
	if (class_is_guard(lock->class))
		return false;
	const struct reservation *other;
	LIST_FOREACH(other, &key->reservations, by_key)
		if (other->peer != peer && !other->handing_in &&
		    (other->delegation == MODE_WRITE || lock->mode == MODE_WRITE))
			return true;
	return conflict_each(&key->file, &peer->party, lock, is_of_another_session, &peer->party);
}

/* A server that did not know that the volume ignores case may have granted both. So only a recovery, which would
 * otherwise vouch for two holders, takes one away. A delegation is merely recalled. */
static bool contradicts_a_spelling(const struct authority *authority, struct key *key, struct peer *peer,
				   const struct lock *lock)
{
	if (!(authority->recovering & SLOT_BIT(key->slot)))
		return false;
	for (struct key *spelling = key; spelling; spelling = spelling_after(spelling, key))
		if (spelling != key &&
		    conflict_each(&spelling->file, &peer->party, lock, is_of_another_session, &peer->party))
			return true;
	return false;
}

static bool delegation_contradicts(const struct key *key, struct peer *peer, enum lock_mode delegation)
{
	struct lock as_fcntl = { .range = WHOLE_FILE, .class = CLASS_FCNTL, .mode = delegation };
	struct lock as_flock = { .range = WHOLE_FILE, .class = CLASS_FLOCK, .mode = delegation };
	return delegation && (contradicts(key, peer, &as_fcntl) || contradicts(key, peer, &as_flock));
}

static int restore_lock(struct authority *authority, struct key *key, struct peer *peer, const struct op *op)
{
	if (lock_table_set(&authority->table, &key->file, &peer->party, &op->lock, 0, NULL) < 0)
		return -ENOMEM;
	struct lock_holding *holding = lock_holding_find(&key->file, &peer->party, &op->lock);
	if (!holding->since_ms) {
		holding->since_ms = authority->now - earlier(op->waited_ms, INT32_MAX);
		holding->pid = op->label.pid;
		free(holding->label);
		holding->label = label_pack(&op->label);
	}
	if (op->closing)
		holding->closing_until_ms = authority->now + CLOSE_GRACE_MS;
	if (op->going)
		question_mark_going(holding, authority->arrivals, op->lock.range);
	return 0;
}

static int assert_lock(struct authority *authority, struct peer *peer, const struct op *op)
{
	struct key *key = key_get(authority, peer, op->key);
	if (!key)
		return -ENOMEM;
	struct reservation *reservation = reservation_find(key, peer);
	if (op->first) {
		if (!reservation && !(reservation = reservation_new(authority, key, peer)))
			return -ENOMEM;
		reservation->handing_in = true;
		clear_session_from(authority, key, peer);
		key_relist(authority, key);
	}
	if (!reservation || !reservation->handing_in || (op->lock.mode && contradicts(key, peer, &op->lock)) ||
	    (op->last && delegation_contradicts(key, peer, op->delegation))) {
		peer_revoke(authority, peer, "it asserted a lock that it cannot have held");
		return 0;
	}
	if (op->lock.mode && contradicts_a_spelling(authority, key, peer, &op->lock)) {
		peer_revoke(authority, peer,
			    "another host has locked the same file, under another spelling of its name");
		return 0;
	}
	if (op->lock.mode && restore_lock(authority, key, peer, op) < 0)
		return -ENOMEM;
	key_relist(authority, key);
	if (!op->last)
		return 0;
	reservation->delegation = op->delegation;
	reservation->handing_in = reservation->recalled = false;
	if (!op->delegation)
		reservation_free(reservation);
	delegation_recall_spellings(authority, key);
	key_released(authority, key, peer);
	return 0;
}

/* A delegated key's table is out of date, so it would show edges that are not there. */
static void add_edges_of_waiter(struct wait_graph *graph, const struct waiter *waiter)
{
	for (struct key *spelling = waiter->key; spelling; spelling = spelling_after(spelling, waiter->key)) {
		struct lock_wait wait = { .party = waiter->wait.party, .lock = lock_for_spelling(waiter, spelling) };
		if (LIST_EMPTY(&spelling->reservations) && graph->count < LIMIT_WAIT_EDGES)
			wait_graph_add_wait(graph, &spelling->file, &wait, waiter->stamp);
	}
}

static void add_edges_of(const struct authority *authority, struct wait_graph *graph, const struct key *key)
{
	for (const struct lock_wait *wait = key->queue.waits; wait; wait = wait->next)
		if (waiter_of(wait)->stamp && !wait->brief && !peer_is_absent(authority, peer_of(wait->party)))
			add_edges_of_waiter(graph, waiter_of(wait));
}

/* With too little memory the answer is cut short; the mount asks again later. */
static void send_edges(struct authority *authority, struct peer *peer)
{
	struct wait_graph graph = { 0 };
	const struct key *key;
	TAILQ_FOREACH(key, &authority->key_lists[KEYS_CONTENDED], entry)
		add_edges_of(authority, &graph, key);
	for (size_t i = 0; i < graph.count; i++)
		if (event_send(authority, peer, (struct event){ .kind = EVENT_EDGE, .edge = graph.edges[i] }) < 0)
			break;
	wait_graph_clear(&graph);
}

static void act_on_call(struct authority *authority, struct peer *peer, const struct op *op)
{
	struct waiter *waiter = waiter_find(peer, op->call);
	if (waiter && op->kind == OP_RETRY) {
		waiter_judge(authority, waiter);
	} else if (waiter) {
		authority->counters.cancelled++;
		waiter_free(authority, waiter);
	}
}

/* An op on a slot that has moved away is skipped: the mount gives the new owner its state instead. */
static bool is_in(uint64_t slots, const struct op *op)
{
	return slots & SLOT_BIT(key_slot(op->key));
}

static int dispatch(struct authority *authority, struct peer *peer, const struct op *op, uint64_t number)
{
	switch (op->kind) {
	case OP_LOCK:
	case OP_QUERY:
		return is_in(peer->claimed, op) ? waiter_add(authority, peer, op, number) : 0;
	case OP_UNLOCK:
	case OP_DOWNGRADE:
	case OP_CLOSING:
		return is_in(peer->claimed, op) ? lower(authority, peer, op) : 0;
	case OP_ASSERT:
		return is_in(peer->claimed | peer->claiming, op) ? assert_lock(authority, peer, op) : 0;
	case OP_RETRY:
	case OP_CANCEL:
		act_on_call(authority, peer, op);
		break;
	case OP_CLAIM:
	case OP_CLAIMED:
		slots_take_claim(authority, peer, op);
		break;
	case OP_GOING:
		question_take_going(authority, peer, op);
		break;
	case OP_ANSWER:
		question_take_answer(authority, peer, op);
		break;
	case OP_MARKER:
		roll_call_take_answer(peer, op);
		break;
	case OP_CHANGE:
		changes_take(authority, peer, op);
		break;
	case OP_WRITE_BACK:
		write_back_take(authority, peer, op);
		break;
	case OP_LABEL:
		description_take_label(authority, peer, op);
		break;
	case OP_DESCRIBED:
		description_take_end(peer, op);
		break;
	case OP_WAITS:
		send_edges(authority, peer);
		break;
	case OP_CLOSE:
		peer_close(authority, peer);
		break;
	}
	return 0;
}

int op_apply(struct authority *authority, struct peer *peer, const struct op *op, uint64_t number)
{
	struct key *key = op->key ? key_find(authority, op->key) : NULL;
	if (key && key_unpack(authority, key) < 0)
		return -ENOMEM;
	int r = dispatch(authority, peer, op, number);
	/* The op may have made the key, or freed it. */
	key = op->key ? key_find(authority, op->key) : NULL;
	if (key)
		key_pack(authority, key);
	return r;
}
