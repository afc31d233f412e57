/* A token is held like a lock, but no program gives it up: its mount keeps it until somebody else needs the file. */
#include "server/authority/internal.h"

#include <assert.h>

/* An assert makes a new holding, so a recall that crossed it is sent again. So is one for which memory was short, when
 * the waiters are next judged. */
void token_recall(struct authority *authority, const struct lock_holding *token)
{
	assert(holding_is_token(token));
	struct peer *holder = peer_of(token->owner->party);
	if (token->is_recalled || holder->ended || !(holder->features & FEATURE_TOKENS))
		return;
	struct event event = { .kind = EVENT_TOKEN_RECALL, .key = key_of(token->file)->name };
	if (event_send(authority, holder, event) < 0)
		return;
	struct lock name = { .owner = token->owner->name.id, .class = CLASS_TOKEN };
	lock_holding_find(token->file, &holder->party, &name)->is_recalled = true;
	authority->counters.token_recalls++;
}
