/* Before a try is refused, the holder's mount is asked whether its lock still stands. FUSE reports a last close late:
 *
 *   holder  close(2) sends FLUSH, and returns
 *   other   tries the lock, and must not be refused
 *   holder  the kernel sends RELEASE; the mount publishes, and only then unlocks
 *
 * A question is about all that a session has on a key. It speaks only for the tries that came before it was sent, as a
 * close may return at any time after that. A mount without FEATURE_QUESTIONS sends OP_CLOSING at each FLUSH instead.
 */
#include "server/authority/internal.h"

#include <stdlib.h>

enum {
	MOST_OPEN_QUESTIONS = 16, /* for one try at a time: a single lock that stands is enough to refuse it */
	QUESTION_MEMORY_MS = 1000,
	ROUNDING_MS = 2,
	MOST_GOING_PARTS = 8,
};

struct going_parts {
	size_t count;
	struct range ranges[MOST_GOING_PARTS];
};

/* What one session has been asked about one key. Questions are numbered by the last arrival that they speak for. */
struct question {
	struct peer *peer;
	uint64_t asked, answered;
	int64_t owed_since_ms;	       /* while `answered` is behind: since the question, or since the last answer */
	int64_t asked_ms, answered_ms; /* no later than the sending of those two */
	uint64_t timed;		       /* an open one whose sending is remembered too */
	int64_t timed_ms;
	int64_t used_ms;
	struct queued_event *event; /* the last one; good only while it is unsent */
	uint64_t event_number;
	LIST_ENTRY(question) by_key, by_peer;
};

static struct question *question_find(const struct key *key, const struct peer *peer)
{
	struct question *question;
	LIST_FOREACH(question, &key->questions, by_key)
		if (question->peer == peer)
			break;
	return question;
}

static struct question *question_get(struct key *key, struct peer *peer)
{
	struct question *question = question_find(key, peer);
	if (question)
		return question;
	question = malloc(sizeof *question);
	if (!question)
		return NULL;
	*question = (struct question){ .peer = peer };
	LIST_INSERT_HEAD(&key->questions, question, by_key);
	LIST_INSERT_HEAD(&peer->questions, question, by_peer);
	return question;
}

static void question_free(struct question *question)
{
	LIST_REMOVE(question, by_key);
	LIST_REMOVE(question, by_peer);
	free(question);
}

void questions_forget_unused(struct authority *authority, struct peer *peer)
{
	for (struct question *question = LIST_FIRST(&peer->questions), *next; question; question = next) {
		next = LIST_NEXT(question, by_peer);
		if (authority->now - question->used_ms >= QUESTION_MEMORY_MS)
			question_free(question);
	}
}

void questions_forget_peer(struct peer *peer)
{
	for (struct question *question = LIST_FIRST(&peer->questions), *next; question; question = next) {
		next = LIST_NEXT(question, by_peer);
		question_free(question);
	}
}

void questions_forget_key(struct key *key)
{
	for (struct question *question = LIST_FIRST(&key->questions), *next; question; question = next) {
		next = LIST_NEXT(question, by_key);
		question_free(question);
	}
}

static bool has_waited_enough(const struct authority *authority, const struct peer *peer, int64_t since_ms)
{
	return authority->now - since_ms >= answer_patience_ms(peer->round_trip_ms);
}

/* A mount that has let one question go by in silence is asked no more until it is back, so it slows few tries. */
static bool can_be_asked(const struct authority *authority, const struct peer *peer)
{
	bool is_gone = peer->ended || peer->hung_up || authority->now >= peer->expires_ms;
	bool is_silent = peer->unheard_since_ms && has_waited_enough(authority, peer, peer->unheard_since_ms);
	return peer->features & FEATURE_QUESTIONS && !is_gone && !is_silent;
}

static bool is_unsent(const struct question *question)
{
	return question->event_number > question->peer->events_sent &&
	       question->event_number > question->peer->events_seen;
}

static void time_an_open_one(struct question *question)
{
	if (question->timed > question->answered)
		return;
	question->timed = question->asked;
	question->timed_ms = question->asked_ms;
}

/* Returns false if there is no room for the question. */
static bool send_question(struct authority *authority, struct question *question, const struct key *key)
{
	struct peer *peer = question->peer;
	/* The answer to one that is ahead of a permit in the stream must not seem to end that permit. */
	bool can_be_renumbered = is_unsent(question) && question->event_number > permit_event(key, peer);
	if (!can_be_renumbered) {
		bool has_room = peer->events_made - peer->events_seen < LIMIT_UNREAD_EVENTS;
		struct queued_event *queued = has_room ? event_new(key->name) : NULL;
		if (!queued)
			return false;
		event_post(authority, peer, queued, (struct event){ .kind = EVENT_QUESTION, .key = key->name });
		question->event = queued;
		question->event_number = peer->events_made;
	}
	if (question->answered >= question->asked)
		question->owed_since_ms = authority->now;
	if (!peer->unheard_since_ms)
		peer->unheard_since_ms = later(authority->now, 1);
	question->asked = question->event->event.question = authority->arrivals;
	question->asked_ms = authority->now;
	time_an_open_one(question);
	return true;
}

/* A mount sends its waiting tries again with each ASSERT, and they must not start over each time. Their age is by the
 * mount's clock, so some of it is not counted. */
static bool is_answered_for(const struct question *question, const struct waiter *waiter)
{
	int64_t age_ms = waiter->arrived_ms - waiter->wait.since_ms;
	int64_t began_by_ms = waiter->wait.since_ms + age_ms / 8 + ROUNDING_MS;
	return question->answered >= waiter->arrival || (question->answered && began_by_ms < question->answered_ms);
}

/* Returns a question that speaks for the inquiry's call, or NULL if none can be asked. */
static const struct question *ask(struct inquiry *inquiry, struct key *key, struct peer *peer)
{
	struct authority *authority = inquiry->authority;
	struct question *question = can_be_asked(authority, peer) ? question_get(key, peer) : NULL;
	if (!question)
		return NULL;
	question->used_ms = authority->now;
	if (is_answered_for(question, inquiry->waiter))
		return question;
	if (question->asked < inquiry->waiter->arrival && !send_question(authority, question, key))
		return NULL;
	inquiry->open_questions++;
	return question;
}

bool question_ask_unprompted(struct authority *authority, struct key *key, struct peer *peer)
{
	struct question *question = can_be_asked(authority, peer) ? question_get(key, peer) : NULL;
	if (!question)
		return false;
	question->used_ms = authority->now;
	authority->arrivals++;
	return send_question(authority, question, key);
}

bool inquiry_is_full(const struct inquiry *inquiry)
{
	return inquiry->open_questions >= MOST_OPEN_QUESTIONS;
}

void questions_ask_recalled(struct inquiry *inquiry, struct key *key)
{
	const struct reservation *reservation;
	LIST_FOREACH(reservation, &key->reservations, by_key)
		if (reservation->recalled && !inquiry_is_full(inquiry))
			ask(inquiry, key, reservation->peer);
}

static bool is_in_a_part(const struct going_parts *parts, struct range range)
{
	for (size_t i = 0; i < parts->count; i++)
		if (range_contains(parts->ranges[i], range))
			return true;
	return false;
}

static bool has_lasting_part(const struct lock_holding *holding, struct range range)
{
	if (!holding->going_parts)
		return false;
	for (const struct lock_span *span = lock_holding_span(holding, range, MODE_READ);
	     span && range_overlaps(span->in_holding.range, range); span = lock_span_next(span))
		if (!is_in_a_part(holding->going_parts, range_overlap(span->in_holding.range, range)))
			return true;
	return false;
}

/* With no room to list a part, the whole holding counts as going, and a try waits longer than it need. */
void question_mark_going(struct lock_holding *holding, uint64_t question, struct range range)
{
	if (question < holding->going)
		return;
	if (question > holding->going) {
		free(holding->going_parts);
		holding->going_parts =
			range_contains(range, WHOLE_FILE) ? NULL : calloc(1, sizeof *holding->going_parts);
		holding->going = question;
	}
	struct going_parts *parts = holding->going_parts;
	if (parts && parts->count < MOST_GOING_PARTS) {
		parts->ranges[parts->count++] = range;
		return;
	}
	free(parts);
	holding->going_parts = NULL;
}

bool question_stands(void *context, const struct lock_holding *holding, struct range range)
{
	struct inquiry *inquiry = context;
	const struct authority *authority = inquiry->authority;
	struct peer *peer = peer_of(holding->owner->party);
	/* Each exit of a holder's child renews the mark, but only a close from before the try matters to it. */
	if (!(peer->features & FEATURE_QUESTIONS))
		return authority->now >=
		       earlier(holding->closing_until_ms, inquiry->waiter->arrived_ms + CLOSE_GRACE_MS);

	struct key *key = key_of(holding->file);
	const struct question *question = ask(inquiry, key, peer);
	if (!question || !is_answered_for(question, inquiry->waiter)) {
		bool is_silent = !question || has_waited_enough(authority, peer, question->owed_since_ms);
		bool may_have_unlocked = permit_event(key, peer) != 0;
		return is_silent && !may_have_unlocked;
	}
	/* A mount submits nothing on a name that it is renaming, so two renames could wait for each other:
	 *   holder  has read RELEASE, and starts a rename, which keeps the unlock back
	 *   other   has a guard on one name, and waits for that unlock to guard the second
	 *   holder  waits for a guard on the first */
	if (class_is_guard(inquiry->waiter->wait.lock.class) && peer->waiting_guards)
		return true;
	/* Each answer names all that is going, so it voids older marks. */
	return holding->going < question->answered || has_lasting_part(holding, range);
}

void question_take_going(struct authority *authority, struct peer *peer, const struct op *op)
{
	struct key *key = key_find(authority, op->key);
	struct lock_holding *holding = key ? lock_holding_find(&key->file, &peer->party, &op->lock) : NULL;
	if (holding)
		question_mark_going(holding, op->question, op->lock.range);
}

void question_take_answer(struct authority *authority, struct peer *peer, const struct op *op)
{
	struct key *key = key_find(authority, op->key);
	struct question *question = key ? question_find(key, peer) : NULL;
	if (!question || op->question <= question->answered || op->question > question->asked)
		return;
	question->answered = op->question;
	if (op->question >= question->timed)
		question->answered_ms = op->question == question->asked ? question->asked_ms : question->timed_ms;
	time_an_open_one(question);
	question->owed_since_ms = authority->now;
	permit_note_answer(key, peer, op->question);
	waiters_serve_tries(authority, key);
}
