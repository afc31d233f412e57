/* The authority's life: its incarnation, its members, its validity and its timer. */
#include "server/authority/internal.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum { BUSY_TICK_MS = 20, IDLE_TICK_MS = 100 };

struct authority *authority_new(int64_t lease_ms, const struct authority_hooks *hooks)
{
	struct authority *authority = malloc(sizeof *authority);
	if (!authority)
		return NULL;
	memset(authority, 0, offsetof(struct authority, batch));
	authority->hooks = *hooks;
	authority->features = ALL_FEATURES;
	authority->lease_ms = authority->longest_lease_ms = lease_ms;
	TAILQ_INIT(&authority->with_tasks);
	for (int list = 0; list < KEY_LISTS; list++)
		TAILQ_INIT(&authority->key_lists[list]);
	return authority;
}

void authority_withhold_features(struct authority *authority, uint64_t features)
{
	authority->features &= ~features;
}

static void free_members(struct member *members, size_t count)
{
	for (size_t i = 0; i < count; i++)
		free((char *)members[i].address);
}

static void forget_everything(struct authority *authority)
{
	authority->valid_until_ms = 0;
	while (authority->keys)
		key_free(authority, authority->keys);
	while (authority->peers)
		peer_free(authority, authority->peers);
	free_members(authority->members, authority->member_count);
	authority->member_count = 0;
	authority->epoch = authority->epoch_shown = 0;
	authority->owned = authority->recovering = authority->blind = 0;
	authority->blind_until_ms = 0;
}

void authority_free(struct authority *authority)
{
	if (!authority)
		return;
	forget_everything(authority);
	lock_table_trim(&authority->table);
	free(authority);
}

void authority_begin(struct authority *authority, uint64_t service, uint64_t server, bool shared, int64_t now)
{
	authority->now = now;
	forget_everything(authority);
	authority->service = service;
	authority->server = server;
	authority->shared = shared;
}

/* Sessions could not renew while this server was stalled, so they get a moment to do so. */
static void notice_stall(struct authority *authority)
{
	if (!is_valid(authority))
		return;
	if (authority->now - authority->last_valid_ms > authority->lease_ms / 2)
		authority->no_revoke_before_ms = authority->now + park_ms(authority->lease_ms);
	authority->last_valid_ms = authority->now;
}

void authority_enter(struct authority *authority, int64_t now)
{
	authority->now = later(authority->now, now);
	notice_stall(authority);
}

void authority_leave(struct authority *authority)
{
	slots_finish_recovery(authority);
	stream_announce_recovered(authority);
	for (struct peer *peer; (peer = LIST_FIRST(&authority->with_news));) {
		LIST_REMOVE(peer, news_entry);
		if (peer->events_sent < peer->events_made || peer->ended || peer->parked_epoch != authority->epoch ||
		    peer->to_withdraw || authority->owned & ~peer->offered)
			stream_answer_parked(authority, peer);
		peer->has_news = false;
	}
}

void authority_notify(struct authority *authority, enum authority_notice notice, const struct peer *peer,
		      const char *text)
{
	if (authority->hooks.notice)
		authority->hooks.notice(authority->hooks.context, notice, peer ? peer->party.id : 0,
					peer && peer->host ? peer->host : "", text);
}

int authority_set_members(struct authority *authority, uint64_t epoch, const struct member *members, size_t count,
			  int64_t now)
{
	struct member copies[LIMIT_MEMBERS];
	count = count < LIMIT_MEMBERS ? count : LIMIT_MEMBERS;
	for (size_t i = 0; i < count; i++) {
		copies[i] = (struct member){ members[i].server, strdup(members[i].address) };
		if (!copies[i].address) {
			free_members(copies, i);
			return -ENOMEM;
		}
	}
	authority_enter(authority, now);
	free_members(authority->members, authority->member_count);
	memcpy(authority->members, copies, count * sizeof *copies);
	authority->member_count = count;
	authority->epoch = epoch;
	for (struct peer *peer = authority->peers; peer; peer = peer->hh.next)
		stream_note_news(authority, peer);
	authority_leave(authority);
	return 0;
}

void authority_set_valid_until(struct authority *authority, int64_t until, int64_t now)
{
	authority->valid_until_ms = until;
	authority_enter(authority, now);
	authority_leave(authority);
}

uint64_t authority_epoch_shown(const struct authority *authority)
{
	return authority->epoch_shown;
}

bool authority_is_granting(const struct authority *authority, int64_t now)
{
	return authority->server && now < authority->valid_until_ms && !authority->recovering &&
	       (authority->owned || authority->shared);
}

int64_t authority_tick_due(const struct authority *authority)
{
	bool busy = authority->recovering || !TAILQ_EMPTY(&authority->key_lists[KEYS_CONTENDED]) ||
		    !TAILQ_EMPTY(&authority->key_lists[KEYS_GUARDED]);
	return authority->ticked_ms + (busy ? BUSY_TICK_MS : earlier(IDLE_TICK_MS, authority->lease_ms / 20));
}

/* Judging every waiter again covers all that time alone changes, and any step that ran out of memory. */
void authority_tick(struct authority *authority, int64_t now)
{
	if (now < authority_tick_due(authority))
		return;
	authority_enter(authority, now);
	authority->ticked_ms = authority->now;
	struct peer *peer, *next;
	HASH_ITER(hh, authority->peers, peer, next) {
		changes_tell_urgent(authority, peer);
		stream_tick(authority, peer);
		permits_ask_back(authority, peer, authority->now);
		questions_forget_unused(authority, peer);
		peer_tick(authority, peer);
	}
	waiters_serve_all(authority);
	keys_forget_idle(authority);
	authority_leave(authority);
}
