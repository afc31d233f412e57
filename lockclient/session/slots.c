/* Who owns each slot, and for how long the locks in it can be trusted. */
#include "lockclient/session/internal.h"

#include <stdio.h>

static struct lease shorter(struct lease a, struct lease b)
{
	return (struct lease){ earlier(a.doubt_ms, b.doubt_ms), earlier(a.cutoff_ms, b.cutoff_ms) };
}

static struct lease longer(struct lease a, struct lease b)
{
	return (struct lease){ later(a.doubt_ms, b.doubt_ms), later(a.cutoff_ms, b.cutoff_ms) };
}

/* A request that left before a slot was bound may have been answered before another owner came and went. */
void slots_renew(struct session *session, struct link *link, const struct ticket *ticket, const struct reply *reply)
{
	struct lease lease = { ticket->sent_ms + doubt_ms(reply->lease_ms),
			       ticket->sent_ms + cutoff_ms(reply->lease_ms) };
	link->stream.lease = longer(link->stream.lease, lease);
	FOR_EACH_SLOT(index, reply->slots & link->stream.bound) {
		struct slot *slot = &session->slots[index];
		if (ticket->sent_ms >= slot->bound_ms)
			slot->lease = longer(slot->lease, lease);
	}
}

static bool assert_slot(struct session *session, unsigned slot)
{
	struct key_state *key;
	LIST_FOREACH(key, &session->slots[slot].keys, by_slot) {
		bool is_empty = LIST_EMPTY(&key->file.holdings) && !has_unpublished(key);
		if (is_empty)
			delegation_forget(session, key);
		if (!is_empty || key->dirty)
			key_resync(session, key);
		if (key->dirty)
			return false;
	}
	return true;
}

static bool claim(struct session *session, struct link *link, uint64_t slots, uint64_t epoch)
{
	struct op op = { .kind = OP_CLAIM, .slots = slots, .epoch = epoch };
	if (!op_push(link, NULL, &op))
		return false;
	FOR_EACH_SLOT(slot, slots)
		if (!assert_slot(session, slot))
			return false;
	op.kind = OP_CLAIMED;
	return op_push(link, NULL, &op) != 0;
}

void slots_claim(struct session *session, struct link *link)
{
	struct stream_state *stream = &link->stream;
	for (uint64_t rest; (rest = stream->bound & ~stream->claimed);) {
		uint64_t epoch = stream->offer_epochs[__builtin_ctzll(rest)], slots = 0;
		FOR_EACH_SLOT(slot, rest)
			if (stream->offer_epochs[slot] == epoch)
				slots |= SLOT_BIT(slot);
		if (!claim(session, link, slots, epoch)) {
			session_repair_later(session);
			return;
		}
		stream->claimed |= slots;
		session->counters.claims++;
		session->retry_held = true;
	}
}

static void unbind_slots(struct session *session, struct link *link, uint64_t slots)
{
	link->stream.offered &= ~slots;
	slots &= link->stream.bound;
	if (!slots)
		return;
	link->stream.bound &= ~slots;
	link->stream.claimed &= ~slots;
	FOR_EACH_SLOT(slot, slots) {
		session->slots[slot].link = NULL;
		session->slots[slot].unbound_ms = session->now;
	}
	calls_detach(session, slots);
}

static bool holds_anything(const struct slot *slot)
{
	const struct key_state *key;
	LIST_FOREACH(key, &slot->keys, by_slot)
		if (!LIST_EMPTY(&key->file.holdings) || has_unpublished(key))
			return true;
	return false;
}

static void lose_if_lapsed(struct session *session, unsigned slot)
{
	if (is_in_doubt(session, slot) && holds_anything(&session->slots[slot]))
		session_mark_lost(session, "the lock service lost its state while this mount's lease had lapsed");
}

void slots_distrust(struct session *session)
{
	session->unvouched_slots = ALL_SLOTS;
	FOR_EACH_SLOT(slot, session->held_slots)
		lose_if_lapsed(session, slot);
}

static void bind_slot(struct session *session, struct link *link, unsigned index)
{
	struct slot *slot = &session->slots[index];
	if ((link->stream.blind | session->unvouched_slots) & SLOT_BIT(index))
		lose_if_lapsed(session, index);
	session->unvouched_slots &= ~SLOT_BIT(index);
	slot->link = link;
	slot->bound_ms = session->now;
	/* The new owner counts by its own lease, which may be shorter. */
	slot->lease = shorter(slot->lease, link->stream.lease);
	link->stream.bound |= SLOT_BIT(index);
	struct key_state *key;
	LIST_FOREACH(key, &slot->keys, by_slot)
		key->asserted_at = 0;
}

static struct link *best_offer(const struct session *session, unsigned slot)
{
	struct link *best = session->slots[slot].link;
	FOR_EACH_LINK(link, session)
		if (link->stream.offered & SLOT_BIT(slot) &&
		    (!best || link->stream.offer_epochs[slot] > best->stream.offer_epochs[slot]))
			best = link;
	return best;
}

/* Each slot goes to the standing offer with the highest epoch. */
static void rebind(struct session *session, uint64_t slots)
{
	FOR_EACH_SLOT(slot, slots) {
		struct link *old = session->slots[slot].link, *best = best_offer(session, slot);
		if (best == old)
			continue;
		if (old)
			unbind_slots(session, old, SLOT_BIT(slot));
		bind_slot(session, best, slot);
	}
	FOR_EACH_LINK(link, session)
		slots_claim(session, link);
}

void slots_offer(struct session *session, struct link *link, const struct event *event)
{
	unbind_slots(session, link, event->slots);
	link->stream.offered |= event->slots;
	link->stream.blind = (link->stream.blind & ~event->slots) | (event->blind ? event->slots : 0);
	FOR_EACH_SLOT(slot, event->slots)
		link->stream.offer_epochs[slot] = event->epoch;
	rebind(session, event->slots);
}

void slots_withdraw(struct session *session, struct link *link, uint64_t slots)
{
	unbind_slots(session, link, slots);
	rebind(session, slots);
}

int64_t slot_given_up_ms(const struct session *session, unsigned index)
{
	const struct slot *slot = &session->slots[index];
	if (session->config->local)
		return NEVER;
	int64_t away_since_ms = slot->link ? slot->link->silent_since_ms : slot->unbound_ms;
	return (away_since_ms ? away_since_ms : session->now) + session->config->timeout_ms;
}

int64_t session_next_doubt(const struct session *session, int64_t after)
{
	int64_t first = NEVER;
	for (uint64_t rest = session->config->local ? 0 : session->held_slots; rest; rest &= rest - 1) {
		int64_t doubt = session->slots[__builtin_ctzll(rest)].lease.doubt_ms;
		if (doubt > after)
			first = earlier(first, doubt);
	}
	return first;
}

int64_t session_safe_until(const struct session *session)
{
	return session_next_doubt(session, INT64_MIN);
}

void session_each_in_doubt(const struct session *session, int64_t now, held_lock_visitor *visit, void *context)
{
	FOR_EACH_SLOT(index, session->config->local && now != NEVER ? 0 : ALL_SLOTS) {
		const struct slot *slot = &session->slots[index];
		if (now < slot->lease.doubt_ms)
			continue;
		const struct key_state *key;
		LIST_FOREACH(key, &slot->keys, by_slot)
			mirror_visit(session, key, visit, context);
	}
}

static bool holds_through(const struct key_state *key, uint64_t handle)
{
	const struct lock_holding *holding;
	LIST_FOREACH(holding, &key->file.holdings, by_file)
		if (!class_is_guard(holding->owner->name.class) && (!handle || holding_has_handle(holding, handle)))
			return true;
	return !handle && has_unpublished(key);
}

bool session_holds_in_doubt(const struct session *session, const char *name, uint64_t handle, int64_t now,
			    int64_t *ret_cutoff_ms)
{
	const struct key_state *key = session->config->local ? NULL : mirror_find(session, name);
	if (!key)
		return false;
	const struct lease *lease = &session->slots[key->slot].lease;
	if (now < lease->doubt_ms || !holds_through(key, handle))
		return false;
	if (ret_cutoff_ms)
		*ret_cutoff_ms = lease->cutoff_ms;
	return true;
}

bool session_server_of(const struct session *session, const char *key, char ret_address[LIMIT_LABEL_BYTES + 1])
{
	const struct link *link = session->slots[key_slot(key)].link;
	if (link)
		(void)snprintf(ret_address, LIMIT_LABEL_BYTES + 1, "%s", link->address);
	return link != NULL;
}

void session_each_server(const struct session *session, void (*visit)(void *context, const char *address),
			 void *context)
{
	FOR_EACH_LINK(link, session)
		visit(context, link->address);
}
