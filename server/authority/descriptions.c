/* Who really has a lock, and as which user. A mount would be slowed by finding that out for every call, so it is asked
 * only before a listing, and answers with new labels. */
#include "server/authority/internal.h"

#include <stdlib.h>

enum { MOST_UNREAD_EVENTS = 1024 };

static bool can_be_asked(const struct authority *authority, const struct peer *peer)
{
	bool is_gone = peer->ended || peer->hung_up || authority->now >= peer->expires_ms;
	return peer->features & FEATURE_DESCRIPTIONS && !is_gone;
}

static void ask(struct authority *authority, struct peer *peer, const char *key)
{
	bool has_room = peer->events_made - peer->events_seen < MOST_UNREAD_EVENTS;
	if (peer->description_asked == authority->descriptions || !can_be_asked(authority, peer) || !has_room)
		return;
	struct event event = { .kind = EVENT_DESCRIBE, .key = key, .question = authority->descriptions };
	if (event_send(authority, peer, event) == 0)
		peer->description_asked = authority->descriptions;
}

static void ask_users_of(struct authority *authority, const struct key *key)
{
	if (key->is_packed) {
		ask(authority, key->packed.peer, key->name);
		return;
	}
	const struct lock_holding *holding;
	LIST_FOREACH(holding, &key->file.holdings, by_file)
		ask(authority, peer_of(holding->owner->party), key->name);
	for (const struct lock_wait *wait = key->queue.waits; wait; wait = wait->next)
		ask(authority, peer_of(wait->party), key->name);
}

uint64_t authority_describe(struct authority *authority, const char *name, int64_t now)
{
	authority_enter(authority, now);
	authority->descriptions++;
	struct key *first = name ? spellings_find(authority, name) : NULL;
	for (struct key *key = first; key; key = spelling_after(key, first))
		ask_users_of(authority, key);
	for (struct peer *peer = name ? NULL : authority->peers; peer; peer = peer->hh.next)
		if (peer->party.span_count || peer->waiters)
			ask(authority, peer, NULL);
	authority_leave(authority);
	return authority->descriptions;
}

size_t authority_count_undescribed(const struct authority *authority, uint64_t question)
{
	size_t count = 0;
	for (const struct peer *peer = authority->peers; peer; peer = peer->hh.next)
		count += peer->description_asked >= question && peer->description_answered < question &&
			 can_be_asked(authority, peer);
	return count;
}

void description_take_end(struct peer *peer, const struct op *op)
{
	if (op->question > peer->description_answered && op->question <= peer->description_asked)
		peer->description_answered = op->question;
}

/* If memory is short the old label stays. */
static void relabel(int32_t *pid, char **label, const struct lock_label *fresh)
{
	char *packed = label_pack(fresh);
	if (!packed)
		return;
	free(*label);
	*label = packed;
	*pid = fresh->pid;
}

void description_take_label(struct authority *authority, struct peer *peer, const struct op *op)
{
	struct key *key = key_find(authority, op->key);
	if (!key)
		return;
	if (op->lock.mode == MODE_NONE) {
		struct lock_holding *holding = lock_holding_find(&key->file, &peer->party, &op->lock);
		if (holding)
			relabel(&holding->pid, &holding->label, &op->label);
		return;
	}
	const struct lock_owner *owner = lock_owner_find(&peer->party, op->lock.class, op->lock.owner);
	for (const struct lock_wait *wait = key->queue.waits; wait; wait = wait->next)
		if (wait->owner == owner && waiter_of(wait)->pid == op->label.pid)
			relabel(&waiter_of(wait)->pid, &waiter_of(wait)->label, &op->label);
}
