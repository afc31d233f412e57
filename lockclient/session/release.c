/* Giving locks up. The mirror changes at once; the caller then waits a while for the server, so that a try on another
 * host after the release is not refused. With a permit it need not. */
#include "lockclient/session/internal.h"

#include <errno.h>

bool release_is_published(struct session *session, struct key_state *key, struct lock_call *call)
{
	if (session->config->local || class_is_guard(call->lock.class))
		return true;
	call->needs = key->delegation && !key->returning ? PUBLISHED_DESCRIPTORS : PUBLISHED_ALL;
	if (call->published < call->needs)
		return false;
	key->unpublished |= call->published < PUBLISHED_ALL;
	return true;
}

/* The server might grant that call first, and then apply this release to it. */
static bool crosses_a_call(const struct session *session, const struct key_state *key, const struct lock *lock)
{
	const struct lock_owner *owner = lock_owner_find(&session->party, lock->class, lock->owner);
	for (const struct lock_wait *wait = owner && owner->wait_count ? key->queue.waits : NULL; wait;
	     wait = wait->next)
		if (wait->owner == owner && is_with_server(call_of(wait)) &&
		    range_overlaps(wait->lock.range, lock->range))
			return true;
	return false;
}

static void tell_owner(struct session *session, struct key_state *key, enum op_kind kind, const struct lock *lock)
{
	struct link *link = link_of(session, key);
	if (!link || key->dirty)
		return;
	struct op op = { .kind = kind,
			 .key = key->name,
			 .lock = { .owner = lock->owner, .range = lock->range, .class = lock->class } };
	bool is_claimed = link->stream.claimed & SLOT_BIT(key->slot);
	bool may_go_as_op = is_claimed && (kind == OP_CLOSING || !crosses_a_call(session, key, lock));
	if (!may_go_as_op || !changes_send(session, link) || !op_push(link, key, &op))
		key_resync(session, key);
}

void release_report(struct session *session, struct key_state *key, enum op_kind kind, const struct lock *lock)
{
	mirror_touch(session, key);
	bool is_judged_here = session->config->local || (key->delegation && !class_is_guard(lock->class));
	if (kind != OP_CLOSING && (is_judged_here || key->awaits_release))
		key->needs_serving = true;
	if (!is_judged_here)
		tell_owner(session, key, kind, lock);
}

uint64_t release_mark(const struct session *session, const struct key_state *key)
{
	const struct link *link = link_of(session, key);
	return link ? link->stream.ops_made : 0;
}

/* Once a server has been away for `timeout`, no release waits for it. */
void release_finish(struct session *session, struct key_state *key, struct lock_call *call, uint64_t mark)
{
	struct link *link = link_of(session, key);
	int64_t deadline_ms = earlier(call->state.deadline_ms, slot_given_up_ms(session, key->slot));
	call->state.key = key;
	bool has_told_server = link && link->stream.ops_made != mark;
	bool returns_early = has_told_server && permit_allows_return(session, key, call);
	session->counters.early_releases += returns_early;
	bool waits = has_told_server && !returns_early && session->now < deadline_ms;
	if (waits && call_await(session, call, STAGE_RELEASING, link) == 0)
		call_wake_at(session, &call->state.deadline_ms, deadline_ms);
	else
		call_finish(session, call, 0);
}

static void drop_holding(struct session *session, struct key_state *key, struct lock_holding *holding)
{
	struct lock lock = holding_whole_lock(holding);
	lock_table_drop(&session->table, holding);
	release_report(session, key, OP_UNLOCK, &lock);
}

static void drop_spans_of_handle(struct session *session, struct key_state *key, struct lock_holding *holding,
				 uint64_t handle)
{
	for (struct lock_span *span = holding_span_of_handle(holding, lock_holding_first(holding), handle), *next; span;
	     span = next) {
		next = holding_span_of_handle(holding, lock_span_next(span), handle);
		struct lock lock = lock_of_span(span);
		lock_table_drop_span(&session->table, span);
		release_report(session, key, OP_UNLOCK, &lock);
	}
}

static int release_handle(struct session *session, struct key_state *key, struct lock_call *call)
{
	for (struct lock_holding *holding = LIST_FIRST(&key->file.holdings), *next; holding; holding = next) {
		next = LIST_NEXT(holding, by_file);
		if (!holding_has_handle(holding, call->handle))
			continue;
		/* The answer is the same for each holding, so a refusal comes before any change. */
		if (!release_is_published(session, key, call)) {
			closing_note_release(key, call->handle);
			return CALL_NEEDS_PUBLISH;
		}
		if (holding->only_tag)
			drop_holding(session, key, holding);
		else
			drop_spans_of_handle(session, key, holding, call->handle);
	}
	closing_end_release(session, key, call->handle);
	return 0;
}

static int flush(struct session *session, struct key_state *key, struct lock_call *call)
{
	struct lock_holding *holding =
		lock_holding_find(&key->file, &session->party, &(struct lock){ .owner = call->lock.owner });
	if (holding && !release_is_published(session, key, call))
		return CALL_NEEDS_PUBLISH;
	if (holding)
		drop_holding(session, key, holding);
	closing_note_flush(session, key, call->handle);
	return 0;
}

static bool splits(const struct lock_span *span, struct range range)
{
	return span->in_holding.range.first < range.first && range.last < span->in_holding.range.last;
}

static int unlock(struct session *session, struct key_state *key, struct lock_call *call)
{
	struct range range = call->lock.range;
	struct lock_holding *holding = lock_holding_find(&key->file, &session->party, &call->lock);
	const struct lock_span *span = holding ? lock_holding_span(holding, range, MODE_READ) : NULL;
	if (!span)
		return 0;
	if (splits(span, range) && account_is_full(session, CONTAINER_OF(holding->account, struct user_account, spans)))
		return -ENOLCK;
	if (!release_is_published(session, key, call))
		return CALL_NEEDS_PUBLISH;
	if (lock_table_lower(&session->table, holding, range, MODE_NONE) < 0)
		return -ENOLCK;
	release_report(session, key, OP_UNLOCK, &call->lock);
	/* Only the server can say whether the lock stood until now, so ask it even under a delegation. */
	call->state.unlocks_in_doubt = is_in_doubt(session, key->slot) && !class_is_guard(call->lock.class);
	if (call->state.unlocks_in_doubt && key->delegation)
		tell_owner(session, key, OP_UNLOCK, &call->lock);
	return 0;
}

static int release(struct session *session, struct key_state *key, struct lock_call *call)
{
	if (call->action == CALL_UNLOCK)
		return unlock(session, key, call);
	return call->action == CALL_FLUSH ? flush(session, key, call) : release_handle(session, key, call);
}

int release_submit(struct session *session, struct lock_call *call)
{
	struct key_state *key = mirror_find(session, call->key);
	if (!key) {
		call_finish(session, call, 0);
		return CALL_PENDING;
	}
	mirror_touch(session, key);
	uint64_t mark = release_mark(session, key);
	int outcome = release(session, key, call);
	if (outcome == CALL_NEEDS_PUBLISH)
		return outcome;
	if (outcome < 0)
		call_finish(session, call, outcome);
	else
		release_finish(session, key, call, mark);
	return CALL_PENDING;
}
