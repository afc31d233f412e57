/* Finds programs that share a mapping between hosts with neither a token nor a lock. Their data is at risk:
 *
 *   one     caches the file's pages
 *   other   writes mapped pages back
 *   one     writes its own back, whole, over the other's
 *
 * A lock between the last two would have dropped the first host's pages. So each mount reports its write-backs with
 * the age of its pages. This is only for people: a report that is lost or forgotten costs a warning.
 */
#include "server/authority/internal.h"

enum { ROUNDING_MS = 2 };

static uint64_t hash_of(const char *key)
{
	uint64_t hash = UINT64_C(0xcbf29ce484222325); /* FNV-1a */
	for (; *key; key++)
		hash = (hash ^ (unsigned char)*key) * UINT64_C(0x100000001b3);
	return hash;
}

static void warn(struct authority *authority, struct peer *peer, const struct peer *rival, const struct op *op)
{
	if (!peer || peer->ended || peer->events_made - peer->events_seen >= LIMIT_UNREAD_EVENTS)
		return;
	struct event event = {
		.kind = EVENT_UNORDERED,
		.key = op->key,
		.host = rival ? rival->host : NULL,
		.path = op->label.path,
	};
	(void)event_send(authority, peer, event); /* the next write-back warns again */
}

void write_back_take(struct authority *authority, struct peer *peer, const struct op *op)
{
	if (!(peer->features & FEATURE_TOKENS))
		return;
	struct write_back this = { hash_of(op->key), peer->party.id, authority->now - op->change.age_ms };
	struct write_back *last = &authority->write_backs[this.key_hash % WRITE_BACK_SLOTS];
	int64_t cached_ms = this.made_ms - op->waited_ms;
	bool is_anothers = last->key_hash == this.key_hash && last->session != this.session;
	if (is_anothers && last->made_ms > cached_ms + ROUNDING_MS) {
		struct peer *rival = peer_find(authority, last->session);
		authority->counters.unordered_write_backs++;
		warn(authority, peer, rival, op);
		warn(authority, rival, peer, op);
	}
	*last = this;
}
