/* With path keys, this mount's locks and waits follow a rename. Guards keep other hosts off both names meanwhile. */
#include "core/fold.h"
#include "lockclient/session/internal.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static const char no_memory[] = "memory ran out while locks were following a rename";

/* What was on one key. Everything is lifted before anything lands, as an exchange swaps two keys. */
struct moved_key {
	struct moved_key *next;
	struct key_state *source, *target;
	bool unpublished;
	struct call_list calls;
	size_t count;
	struct moved_lock {
		struct lock lock;
		uint64_t handle;
		size_t *account;
		int32_t pid;
		int64_t since_ms, closing_until_ms;
		uint64_t going;
	} locks[];
};

static bool is_guard(const struct lock_holding *holding)
{
	return class_is_guard(holding->owner->name.class);
}

static bool is_used(const struct key_state *key)
{
	const struct lock_holding *holding;
	LIST_FOREACH(holding, &key->file.holdings, by_file)
		if (!is_guard(holding))
			return true;
	return key->queue.waits || has_unpublished(key);
}

/* New keys join a slot at its head, so a walk from here on does not meet them. */
static struct key_state *next_used(const struct session *session, const struct key_state *after, const char *name,
				   bool tree)
{
	if (!tree) {
		struct key_state *key = after ? NULL : mirror_find(session, name);
		return key && is_used(key) ? key : NULL;
	}
	struct key_state *key = after ? LIST_NEXT(after, by_slot) : LIST_FIRST(&session->slots[key_slot(name)].keys);
	while (key && !(key_is_within(key->name, name) && is_used(key)))
		key = LIST_NEXT(key, by_slot);
	return key;
}

/* As if each key ended in '/', so that no key falls between a directory and what is below it. */
static bool sorts_before(const char *a, const char *b)
{
	size_t i = 0;
	while (a[i] && a[i] == b[i])
		i++;
	return (a[i] ? a[i] : '/') < (b[i] ? b[i] : '/');
}

/* Replacing a file that another host has locked is harmless, unless locks of ours would land on it. Every host keeps
 * to one order, or two renames could each hold the guard that the other waits for. But if only the case changes,
 * the old name comes first: that tells the server that our locks under this other spelling will follow. */
size_t session_keys_to_guard(const struct session *session, const char *from, const char *to, bool tree, bool exchange,
			     const char *ret_keys[2])
{
	bool both = exchange || next_used(session, NULL, from, tree);
	bool is_respelling = session->config->introduction.ignores_case && fold_keys_are_alike(from, to);
	bool swapped = both && !is_respelling && sorts_before(to, from);
	ret_keys[swapped] = from;
	ret_keys[!swapped] = to;
	return 1 + both;
}

static struct key_state *target_of(struct session *session, const char *to, const char *suffix)
{
	char *name = malloc(strlen(to) + strlen(suffix) + 1);
	if (!name)
		return NULL;
	stpcpy(stpcpy(name, to), suffix);
	struct key_state *target = mirror_get(session, name);
	free(name);
	return target;
}

/* With NULL, only counts. */
static size_t copy_locks(const struct key_state *key, struct moved_lock *locks)
{
	size_t count = 0;
	const struct lock_holding *holding;
	LIST_FOREACH(holding, &key->file.holdings, by_file) {
		for (const struct lock_span *span = is_guard(holding) ? NULL : lock_holding_first(holding); span;
		     span = lock_span_next(span), count++)
			if (locks)
				locks[count] = (struct moved_lock){ lock_of_span(span), span->tag,
								    holding->account,	holding->pid,
								    holding->since_ms,	holding->closing_until_ms,
								    holding->going };
	}
	return count;
}

static bool collect(struct session *session, const char *from, const char *to, bool tree, struct moved_key **moving)
{
	for (struct key_state *key = NULL; (key = next_used(session, key, from, tree));) {
		size_t count = copy_locks(key, NULL);
		struct key_state *target = target_of(session, to, key->name + strlen(from));
		struct moved_key *moved = target ? malloc(sizeof *moved + count * sizeof *moved->locks) : NULL;
		if (!moved)
			return false;
		*moved = (struct moved_key){ *moving, key, target, has_unpublished(key), .count = count };
		TAILQ_INIT(&moved->calls);
		copy_locks(key, moved->locks);
		*moving = moved;
	}
	return true;
}

static void lift(struct session *session, struct moved_key *moved)
{
	struct key_state *key = moved->source;
	for (struct lock_holding *holding = LIST_FIRST(&key->file.holdings), *next; holding; holding = next) {
		next = LIST_NEXT(holding, by_file);
		if (!is_guard(holding))
			lock_table_drop(&session->table, holding);
	}
	while (key->queue.waits) {
		struct lock_call *call = call_of(key->queue.waits);
		call_set_stage(session, call, STAGE_NEW);
		call_dequeue(session, call);
		TAILQ_INSERT_TAIL(&moved->calls, call, state.by_stage);
	}
}

static void land_lock(struct session *session, struct key_state *key, const struct moved_lock *moved)
{
	if (lock_table_set(&session->table, &key->file, &session->party, &moved->lock, moved->handle, moved->account) <
	    0) {
		session_mark_lost(session, no_memory);
		session->hooks.lost(session->hooks.context,
				    &(struct held_lock){ .key = key->name, .handle = moved->handle, .pid = moved->pid },
				    no_memory);
		return;
	}
	struct lock_holding *holding = lock_holding_find(&key->file, &session->party, &moved->lock);
	holding->pid = moved->pid;
	holding->since_ms = moved->since_ms;
	holding->closing_until_ms = later(holding->closing_until_ms, moved->closing_until_ms);
	if (moved->going)
		holding->going = moved->going;
}

static void land(struct session *session, struct moved_key *moved)
{
	struct key_state *key = moved->target;
	fencing_token_forget(session, key);
	for (size_t i = 0; i < moved->count; i++)
		land_lock(session, key, &moved->locks[i]);
	for (struct lock_call *call; (call = TAILQ_FIRST(&moved->calls));) {
		TAILQ_REMOVE(&moved->calls, call, state.by_stage);
		if (call_enqueue(session, call, key) < 0)
			call_finish(session, call, -ENOLCK);
	}
	/* Only a delegation makes the next host wait for pages, and a shared one would not cover a write lock. */
	key->unpublished |= moved->unpublished;
	if (key->unpublished || key->delegation)
		delegation_accept(session, key, MODE_WRITE);
	/* Whatever the server says of this name's freshness was about another file. */
	key->refresh = ++session->refresh_counter;
	for (struct lock_wait *wait = key->queue.waits; wait; wait = wait->next)
		call_of(wait)->refresh = key->refresh;
}

static bool is_guarded(const struct session *session, const char *name)
{
	const struct key_state *key = mirror_find(session, name);
	return session->config->local || (key && key->file.guard_count);
}

bool session_guards(const struct session *session, const char *key, int64_t now)
{
	return is_guarded(session, key) &&
	       (session->config->local || now < session->slots[key_slot(key)].lease.doubt_ms);
}

/* A lock may have landed on another spelling of a delegated key, whose mirror would not show it. */
static void return_delegations(struct session *session, unsigned slot)
{
	struct key_state *key;
	LIST_FOREACH(key, &session->slots[slot].keys, by_slot)
		if (key->delegation)
			delegation_return(session, key);
}

static void move_all(struct session *session, struct moved_key *moving)
{
	/* For the locks that land there, the guard was the grant of the new name. */
	if (moving && !session->config->local)
		changes_on_stale_grant(session, link_of(session, moving->target));
	for (struct moved_key *moved = moving; moved; moved = moved->next)
		lift(session, moved);
	for (struct moved_key *moved = moving; moved; moved = moved->next)
		land(session, moved);
	for (struct moved_key *moved = moving; moved; moved = moved->next) {
		key_resync(session, moved->target);
		key_resync(session, moved->source);
		/* A repair would come too late: the guard is about to go. */
		if (moved->target->dirty)
			session_mark_lost(session, no_memory);
	}
	if (moving && session->config->introduction.ignores_case)
		return_delegations(session, moving->target->slot);
}

/* The locks cannot follow, so they are lost. A wait must not go on, for a name that is no longer its file's. */
static void give_up(struct session *session, const char *from, const char *to, bool exchange, const char *cause)
{
	session_mark_lost(session, cause);
	for (struct lock_call *call = TAILQ_FIRST(&session->calls), *next; call; call = next) {
		next = TAILQ_NEXT(call, state.by_session);
		const char *name = call->state.key->name;
		if (call->state.stage < STAGE_RELEASING &&
		    (key_is_within(name, from) || (exchange && key_is_within(name, to))))
			call_finish(session, call, -ENOLCK);
	}
}

static void move(struct session *session, const char *from, const char *to, bool tree, bool exchange, int64_t now)
{
	session_enter(session, now);
	struct moved_key *moving = NULL;
	if (!collect(session, from, to, tree, &moving) || (exchange && !collect(session, to, from, tree, &moving)))
		give_up(session, from, to, exchange, no_memory);
	else if (moving && !(is_guarded(session, from) && is_guarded(session, to)))
		give_up(session, from, to, exchange, "the session was lost during a rename");
	else
		move_all(session, moving);
	for (struct moved_key *next; moving; moving = next) {
		next = moving->next;
		free(moving);
	}
	session_leave(session);
}

void session_move(struct session *session, const char *from, const char *to, bool tree, int64_t now)
{
	move(session, from, to, tree, false, now);
}

void session_exchange(struct session *session, const char *one, const char *other, bool tree, int64_t now)
{
	move(session, one, other, tree, true, now);
}
