/* Owning slots. A restart, a failover and a drain are all the same here: a new owner offers a slot to every
 * session, and grants nothing in it until each one that might hold locks there has claimed it or been revoked. */
#include "server/authority/internal.h"

#include <errno.h>

uint64_t authority_owned_slots(const struct authority *authority)
{
	return authority->owned;
}

uint64_t authority_recovering_slots(const struct authority *authority)
{
	return authority->recovering;
}

void slots_await(struct authority *authority, struct peer *peer, uint64_t awaited)
{
	if (peer->awaited == awaited)
		return;
	FOR_EACH_SLOT(slot, peer->awaited & ~awaited)
		authority->slots[slot].awaited--;
	FOR_EACH_SLOT(slot, awaited & ~peer->awaited)
		authority->slots[slot].awaited++;
	peer->awaited = awaited;
}

void authority_take_slots(struct authority *authority, const struct tenure *tenure, int64_t now)
{
	authority_enter(authority, now);
	uint64_t slots = tenure->slots & ~authority->owned;
	int64_t quiet_ms = authority->now + later(tenure->longest_lease_ms, authority->lease_ms);
	authority->longest_lease_ms = later(authority->longest_lease_ms, tenure->longest_lease_ms);
	authority->owned |= slots;
	authority->recovering |= slots;
	if (tenure->blind) {
		authority->blind |= slots;
		authority->blind_until_ms = later(authority->blind_until_ms, quiet_ms);
	}
	FOR_EACH_SLOT(slot, slots) {
		if (authority->slots[slot].epoch != tenure->epoch)
			authority->slots[slot].fencing_tokens = 0;
		authority->slots[slot].epoch = tenure->epoch;
	}
	for (struct peer *peer = authority->peers; slots && peer; peer = peer->hh.next) {
		if (!peer->reported || peer->roster == ROSTER_ABSENT || peer->closed)
			continue;
		slots_await(authority, peer, peer->awaited | slots);
		peer->awaited_until_ms = later(peer->awaited_until_ms, quiet_ms);
		stream_note_news(authority, peer);
	}
	authority_leave(authority);
}

void authority_drop_slots(struct authority *authority, uint64_t slots, int64_t now)
{
	authority_enter(authority, now);
	authority->owned &= ~slots;
	authority->recovering &= ~slots;
	authority->blind &= ~slots;
	struct key *key, *next;
	HASH_ITER(hh, authority->keys, key, next) {
		if (slots & SLOT_BIT(key->slot))
			key_free(authority, key);
	}
	for (struct peer *peer = authority->peers; peer; peer = peer->hh.next) {
		peer->to_withdraw |= peer->offered & slots;
		peer->offered &= ~slots;
		peer->claiming &= ~slots;
		peer->claimed &= ~slots;
		slots_await(authority, peer, peer->awaited & ~slots);
		stream_note_news(authority, peer);
	}
	authority_leave(authority);
}

/* A server never believes that a mount holds less than it does, once the slot has recovered. */
void authority_each_absentee(const struct authority *authority, uint64_t slots, int64_t now,
			     void (*visit)(void *context, uint64_t session, uint64_t slots), void *context)
{
	uint64_t known = slots & authority->owned & ~authority->recovering;
	for (const struct peer *peer = authority->peers; known && peer; peer = peer->hh.next) {
		bool is_on_roster = peer->reported && peer->roster != ROSTER_ABSENT;
		bool has_nothing = !peer->party.span_count && !peer->reservation_count;
		if (is_on_roster && has_nothing && now >= peer->expires_ms)
			visit(context, peer->party.id, known);
	}
}

void authority_excuse(struct authority *authority, uint64_t session, uint64_t slots, int64_t now)
{
	struct peer *peer = peer_find(authority, session);
	if (!peer)
		return;
	authority_enter(authority, now);
	slots_await(authority, peer, peer->awaited & ~slots);
	authority_leave(authority);
}

void slots_finish_recovery(struct authority *authority)
{
	if (!authority->recovering || !is_valid(authority))
		return;
	uint64_t ready = 0;
	FOR_EACH_SLOT(slot, authority->recovering)
		if (!authority->slots[slot].awaited)
			ready |= SLOT_BIT(slot);
	if (authority->now < authority->blind_until_ms)
		ready &= ~authority->blind;
	if (!ready)
		return;
	authority->recovering &= ~ready;
	changes_assume_everything(authority, NULL);
	if (!authority->recovering) {
		authority->counters.recoveries++;
		authority_notify(authority, AUTHORITY_RECOVERED, NULL, NULL);
	}
	waiters_serve_all(authority);
}

static uint64_t slots_of_epoch(const struct authority *authority, uint64_t slots, uint64_t epoch)
{
	uint64_t matching = 0;
	FOR_EACH_SLOT(slot, slots)
		if (authority->slots[slot].epoch == epoch)
			matching |= SLOT_BIT(slot);
	return matching;
}

int slots_announce(struct authority *authority, struct peer *peer)
{
	if (peer->to_withdraw &&
	    event_send(authority, peer, (struct event){ .kind = EVENT_WITHDRAW, .slots = peer->to_withdraw }) < 0)
		return -ENOMEM;
	peer->to_withdraw = 0;
	for (uint64_t rest; (rest = authority->owned & ~peer->offered);) {
		unsigned first = (unsigned)__builtin_ctzll(rest);
		struct event offer = {
			.kind = EVENT_OFFER,
			.epoch = authority->slots[first].epoch,
			.blind = authority->blind & SLOT_BIT(first),
		};
		offer.slots = slots_of_epoch(authority, rest & (offer.blind ? authority->blind : ~authority->blind),
					     offer.epoch);
		if (event_send(authority, peer, offer) < 0)
			return -ENOMEM;
		peer->offered |= offer.slots;
	}
	return 0;
}

/* The epoch tells a claim of this tenure from a late one of an earlier tenure of the same server. */
void slots_take_claim(struct authority *authority, struct peer *peer, const struct op *op)
{
	uint64_t slots = slots_of_epoch(authority, op->slots & peer->offered, op->epoch);
	if (op->kind == OP_CLAIM) {
		peer->claiming |= slots & ~peer->claimed;
		return;
	}
	slots &= peer->claiming;
	peer->claiming &= ~slots;
	peer->claimed |= slots;
	slots_await(authority, peer, peer->awaited & ~slots);
}

/* Each tenure of a slot has a higher epoch than the last, which is durable already. So a count within it is enough. */
int authority_fencing_token(struct authority *authority, const char *key, int64_t now, uint64_t *ret_value)
{
	unsigned slot = key_slot(key);
	authority_enter(authority, now);
	bool grants_it = is_valid(authority) && authority->owned & ~authority->recovering & SLOT_BIT(slot);
	authority_leave(authority);
	if (!grants_it)
		return -EAGAIN;
	uint64_t epoch = authority->slots[slot].epoch, count = authority->slots[slot].fencing_tokens + 1;
	if (count >> FENCING_COUNT_BITS || epoch > INT64_MAX >> FENCING_COUNT_BITS)
		return -EOVERFLOW;
	authority->slots[slot].fencing_tokens = count;
	*ret_value = epoch << FENCING_COUNT_BITS | count;
	return 0;
}
