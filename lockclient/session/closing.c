/* Locks that may be about to go. A try that comes after close(2) has returned must not be refused, but:
 *
 *   close   sends FLUSH and returns. So does each exit of a child, and nothing says which one is the last
 *   kernel  sends RELEASE a moment after the last
 *   mount   publishes, which can take long, and only then unlocks
 *
 * So a try waits a fixed short time for a lock that has had a FLUSH, and up to its deadline for one whose RELEASE has
 * come, which is then going. A server applies that rule to other hosts' tries by asking this mount.
 */
#include "lockclient/session/internal.h"

#include <stdlib.h>
#include <string.h>

/* The answer to a server's question, which waits for a RELEASE that may be on its way. */
struct delayed_answer {
	TAILQ_ENTRY(delayed_answer) entry;
	struct link *link;
	uint64_t question;
	int64_t due_ms;
	char key[];
};

void closing_note_flush(struct session *session, struct key_state *key, uint64_t handle)
{
	const struct link *link = link_of(session, key);
	bool server_asks = link && link->stream.features & FEATURE_QUESTIONS;
	struct lock_holding *holding;
	LIST_FOREACH(holding, &key->file.holdings, by_file) {
		if (!holding_has_handle(holding, handle))
			continue;
		holding->closing_until_ms = session->now + CLOSE_GRACE_MS;
		struct lock lock = holding_whole_lock(holding);
		if (!server_asks)
			release_report(session, key, OP_CLOSING, &lock);
	}
}

void closing_note_late_return(struct session *session, struct key_state *key, uint64_t handle)
{
	struct lock_holding *holding;
	LIST_FOREACH(holding, &key->file.holdings, by_file)
		if (holding_has_handle(holding, handle))
			holding->closing_until_ms = session->now + CLOSE_GRACE_MS;
}

void closing_note_release(struct key_state *key, uint64_t handle)
{
	struct lock_holding *holding;
	LIST_FOREACH(holding, &key->file.holdings, by_file)
		if (holding_has_handle(holding, handle))
			holding->going = handle;
}

void session_expect_release(struct session *session, const char *name, uint64_t handle)
{
	struct key_state *key = mirror_find(session, name);
	if (key)
		closing_note_release(key, handle);
}

/* An owner may have locks through other handles too. Those stand, though a server may have been told otherwise. */
void closing_end_release(struct session *session, struct key_state *key, uint64_t handle)
{
	bool any_remains = false;
	struct lock_holding *holding;
	LIST_FOREACH(holding, &key->file.holdings, by_file) {
		if (holding->going == handle) {
			holding->going = 0;
			any_remains = true;
		}
	}
	if (any_remains)
		key_resync(session, key);
}

struct standing_search {
	int64_t now;
	int64_t grace_end_ms; /* a FLUSH from after the call began cannot prolong its wait past this */
	int64_t decided_ms;
};

static bool is_going(const struct lock_holding *holding, struct range range)
{
	if (!holding->going || holding->only_tag)
		return holding->going != 0;
	for (const struct lock_span *span = lock_holding_span(holding, range, MODE_READ);
	     span && range_overlaps(span->in_holding.range, range); span = lock_span_next(span))
		if (span->tag != holding->going)
			return false;
	return true;
}

static bool stands(void *context, const struct lock_holding *holding, struct range range)
{
	struct standing_search *search = context;
	if (is_going(holding, range))
		return false;
	int64_t until_ms = earlier(holding->closing_until_ms, search->grace_end_ms);
	if (search->now >= until_ms)
		return true;
	search->decided_ms = earlier(search->decided_ms, until_ms);
	return false;
}

enum conflict_kind closing_find_conflict(const struct session *session, const struct lock_call *call,
					 struct conflict *ret_conflict, int64_t *ret_decided_ms)
{
	struct standing_search search = { session->now, call->state.submitted_ms + CLOSE_GRACE_MS, NEVER };
	enum conflict_kind kind =
		conflict_find(&call->state.key->file, &session->party, &call->lock, stands, &search, ret_conflict);
	*ret_decided_ms = search.decided_ms;
	return kind;
}

/* An owner may have locks through other handles too, which stand. */
static bool tell_going(struct link *link, struct key_state *key, const struct lock_holding *holding, uint64_t question)
{
	struct op op = {
		.kind = OP_GOING, .key = key->name, .lock = holding_whole_lock(holding), .question = question
	};
	if (is_going(holding, WHOLE_FILE))
		return op_push(link, key, &op) != 0;
	for (const struct lock_span *span = lock_holding_first(holding); span; span = lock_span_next(span)) {
		op.lock.range = span->in_holding.range;
		if (span->tag == holding->going && !op_push(link, key, &op))
			return false;
	}
	return true;
}

/* If memory is short there is no answer, which the server takes to mean that the locks stand. */
static void answer(struct session *session, struct link *link, const char *name, uint64_t question)
{
	struct key_state *key = mirror_get(session, name);
	if (!key)
		return;
	const struct lock_holding *holding;
	LIST_FOREACH(holding, &key->file.holdings, by_file)
		if (holding->going && !tell_going(link, key, holding, question))
			return;
	op_push(link, key, &(struct op){ .kind = OP_ANSWER, .key = key->name, .question = question });
}

/* When every RELEASE that is on its way now will have come. */
static int64_t releases_due(const struct key_state *key)
{
	int64_t due_ms = 0;
	const struct lock_holding *holding;
	LIST_FOREACH(holding, &key->file.holdings, by_file)
		if (!is_going(holding, WHOLE_FILE))
			due_ms = later(due_ms, holding->closing_until_ms);
	return due_ms;
}

void closing_on_question(struct session *session, struct link *link, const struct event *event)
{
	struct key_state *key = mirror_find(session, event->key);
	if (key)
		key->has_permit = false;
	int64_t due_ms = key ? releases_due(key) : 0;
	if (session->now >= due_ms) {
		answer(session, link, event->key, event->question);
		return;
	}
	size_t key_size = strlen(event->key) + 1;
	struct delayed_answer *delayed = malloc(sizeof *delayed + key_size);
	if (!delayed)
		return;
	*delayed = (struct delayed_answer){ .link = link, .question = event->question, .due_ms = due_ms };
	memcpy(delayed->key, event->key, key_size);

	struct delayed_answer *before = TAILQ_LAST(&session->delayed_answers, answer_list);
	while (before && before->due_ms > due_ms)
		before = TAILQ_PREV(before, answer_list, entry);
	if (before)
		TAILQ_INSERT_AFTER(&session->delayed_answers, before, delayed, entry);
	else
		TAILQ_INSERT_HEAD(&session->delayed_answers, delayed, entry);
}

int64_t closing_answers_due(const struct session *session)
{
	const struct delayed_answer *first = TAILQ_FIRST(&session->delayed_answers);
	return first ? first->due_ms : NEVER;
}

void closing_tick(struct session *session)
{
	for (struct delayed_answer *delayed = TAILQ_FIRST(&session->delayed_answers), *next;
	     delayed && session->now >= delayed->due_ms; delayed = next) {
		next = TAILQ_NEXT(delayed, entry);
		TAILQ_REMOVE(&session->delayed_answers, delayed, entry);
		answer(session, delayed->link, delayed->key, delayed->question);
		free(delayed);
	}
}

void closing_forget_link(struct session *session, const struct link *link)
{
	for (struct delayed_answer *delayed = TAILQ_FIRST(&session->delayed_answers), *next; delayed; delayed = next) {
		next = TAILQ_NEXT(delayed, entry);
		if (delayed->link != link)
			continue;
		TAILQ_REMOVE(&session->delayed_answers, delayed, entry);
		free(delayed);
	}
}
