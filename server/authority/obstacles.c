/* What is in the way of a call: a recovery, a rename's guard, a delegation or a lock, under any spelling of its key. */
#include "server/authority/internal.h"

static enum verdict worse(enum verdict a, enum verdict b)
{
	return a > b ? a : b;
}

static bool is_within_any_spelling(const struct key *key, const struct key *ancestor)
{
	return key_is_within(key_folded_name(key), key_folded_name(ancestor));
}

/* A guard soon goes, so a call waits for it. But mounts order a rename's two guards by their names as spelled:
 *   one    has a guard on B, and waits for one on a
 *   other  has a guard on A, and waits for one on b
 * Such a cycle always crosses between spellings somewhere, so that is where it is broken. */
static enum verdict weigh_meeting(const struct waiter *waiter, const struct lock_owner *guard, bool is_spelled_alike)
{
	bool may_be_cycle = class_is_guard(waiter->wait.lock.class) && peer_of(guard->party)->waiting_guards;
	return may_be_cycle && !is_spelled_alike ? VERDICT_TAKEN : VERDICT_UNKNOWN;
}

/* `guarded` is the call's own file, or a directory above it. */
static enum verdict weigh_guards_on(struct authority *authority, const struct waiter *waiter, const struct key *guarded)
{
	bool is_same_file = is_within_any_spelling(guarded, waiter->key);
	bool is_spelled_alike = key_is_within(waiter->key->name, guarded->name);
	enum verdict worst = VERDICT_FREE;
	const struct lock_holding *holding;
	LIST_FOREACH(holding, &guarded->file.holdings, by_file) {
		const struct lock_owner *owner = holding->owner;
		bool covers = owner->name.class == CLASS_TREE || (owner->name.class == CLASS_NAME && is_same_file);
		bool is_known_to_caller =
			owner == waiter->wait.owner || (owner->party == waiter->wait.party && is_spelled_alike);
		if (!covers || is_known_to_caller)
			continue;
		peer_is_in_the_way(authority, peer_of(owner->party));
		worst = worse(worst, weigh_meeting(waiter, owner, is_spelled_alike));
	}
	return worst;
}

static enum verdict weigh_renames(struct authority *authority, const struct waiter *waiter)
{
	enum verdict worst = VERDICT_FREE;
	const struct key *guarded;
	TAILQ_FOREACH(guarded, &authority->key_lists[KEYS_GUARDED], entry)
		if (is_within_any_spelling(waiter->key, guarded))
			worst = worse(worst, weigh_guards_on(authority, waiter, guarded));
	return worst;
}

/* Whether the key has locks that the server cannot see, and that may be in the way. If so, they are recalled. */
static bool is_delegated(struct inquiry *inquiry, struct key *key)
{
	const struct waiter *waiter = inquiry->waiter;
	bool is_spelled_alike = key == waiter->key || key_is_within(key->name, waiter->key->name);
	const struct peer *exempt = is_spelled_alike ? peer_of(waiter->wait.party) : NULL;
	if (!delegation_recall_for(inquiry->authority, key, exempt, &waiter->wait.lock))
		return false;
	if (waiter->wait.brief)
		questions_ask_recalled(inquiry, key);
	return true;
}

/* Whether one of the rename's guards spells the key so. The mount moves no other locks. */
static bool is_named_by_rename(const struct waiter *guard, const struct key *key)
{
	const struct lock_holding *earlier_guard;
	LIST_FOREACH(earlier_guard, &guard->wait.owner->holdings, by_owner)
		if (key_is_within(key->name, key_of(earlier_guard->file)->name))
			return true;
	return key_is_within(key->name, guard->key->name);
}

/* A mount gives nothing up on a name that it is renaming, so two renames could wait for each other's token. */
static enum verdict weigh_token_for_guard(struct authority *authority, const struct lock_holding *token)
{
	token_recall(authority, token);
	return peer_of(token->owner->party)->waiting_guards ? VERDICT_TAKEN : VERDICT_UNKNOWN;
}

/* A guard needs a key that no other session uses at all. */
static enum verdict weigh_use(struct inquiry *inquiry, struct key *key)
{
	if (key_unpack(inquiry->authority, key) < 0 || is_delegated(inquiry, key))
		return VERDICT_UNKNOWN;
	const struct waiter *waiter = inquiry->waiter;
	const struct lock_party *exempt = is_named_by_rename(waiter, key) ? waiter->wait.party : NULL;
	enum verdict worst = VERDICT_FREE;
	const struct lock_holding *holding;
	LIST_FOREACH(holding, &key->file.holdings, by_file) {
		const struct lock_owner *owner = holding->owner;
		if (owner->party == exempt)
			continue;
		if (peer_is_in_the_way(inquiry->authority, peer_of(owner->party)))
			worst = VERDICT_UNKNOWN;
		else if (holding_is_token(holding))
			worst = weigh_token_for_guard(inquiry->authority, holding);
		else if (class_is_guard(owner->name.class))
			worst = weigh_meeting(waiter, owner, key_is_within(key->name, waiter->key->name));
		else
			worst = !inquiry_is_full(inquiry) && question_stands(inquiry, holding, WHOLE_FILE)
					? VERDICT_TAKEN
					: VERDICT_UNKNOWN;
		if (worst == VERDICT_TAKEN)
			break;
	}
	return worst;
}

static enum verdict weigh_guard(struct inquiry *inquiry)
{
	const struct waiter *waiter = inquiry->waiter;
	enum verdict worst = VERDICT_FREE;
	if (waiter->wait.lock.class == CLASS_NAME) {
		for (struct key *spelling = waiter->key; spelling; spelling = spelling_after(spelling, waiter->key))
			worst = worse(worst, weigh_use(inquiry, spelling));
		return worst;
	}
	for (struct key *key = inquiry->authority->keys; key && worst != VERDICT_TAKEN; key = key->hh.next)
		if (key->slot == waiter->key->slot && is_within_any_spelling(key, waiter->key))
			worst = worse(worst, weigh_use(inquiry, key));
	return worst;
}

/* The search among a try's conflicts, which a full inquiry cuts short. */
struct try_search {
	struct inquiry *inquiry;
	bool found_standing;
};

static bool ends_search(void *context, const struct lock_holding *holding, struct range range)
{
	struct try_search *search = context;
	if (holding_is_token(holding)) {
		token_recall(search->inquiry->authority, holding);
		return false;
	}
	if (inquiry_is_full(search->inquiry))
		return !search->found_standing;
	bool stands = question_stands(search->inquiry, holding, range);
	search->found_standing |= stands;
	return stands;
}

static enum verdict weigh_conflicts(struct inquiry *inquiry, const struct key *key, struct conflict *ret_conflict)
{
	const struct lock_wait *wait = &inquiry->waiter->wait;
	struct lock lock = lock_for_spelling(inquiry->waiter, key);
	struct try_search search = { .inquiry = inquiry };
	enum conflict_kind kind =
		conflict_find(&key->file, wait->party, &lock, wait->brief ? ends_search : NULL, &search, ret_conflict);
	if (kind == CONFLICT_NONE)
		return VERDICT_FREE;
	if (holding_is_token(ret_conflict->holding))
		token_recall(inquiry->authority, ret_conflict->holding);
	const struct lock_party *holder = ret_conflict->holding->owner->party;
	if (holder != wait->party && peer_is_in_the_way(inquiry->authority, peer_of(holder)))
		return VERDICT_UNKNOWN;
	return wait->brief && !search.found_standing ? VERDICT_UNKNOWN : VERDICT_TAKEN;
}

static enum verdict weigh_lock(struct inquiry *inquiry, struct conflict *ret_conflict)
{
	enum verdict worst = VERDICT_FREE;
	struct key *key = inquiry->waiter->key;
	for (struct key *spelling = key; spelling; spelling = spelling_after(spelling, key)) {
		if (is_delegated(inquiry, spelling))
			worst = VERDICT_UNKNOWN;
		else
			worst = worse(worst, weigh_conflicts(inquiry, spelling, ret_conflict));
		if (worst == VERDICT_TAKEN)
			break;
	}
	return worst;
}

enum verdict obstacles_weigh(struct authority *authority, const struct waiter *waiter, struct conflict *ret_conflict)
{
	if (!is_valid(authority) || authority->recovering & SLOT_BIT(waiter->key->slot))
		return VERDICT_UNKNOWN;
	bool is_guard = class_is_guard(waiter->wait.lock.class);
	if (is_guard)
		ret_conflict->lock = waiter->wait.lock;
	enum verdict verdict = weigh_renames(authority, waiter);
	if (verdict != VERDICT_FREE)
		return verdict;
	struct inquiry inquiry = { .authority = authority, .waiter = waiter };
	return is_guard ? weigh_guard(&inquiry) : weigh_lock(&inquiry, ret_conflict);
}
