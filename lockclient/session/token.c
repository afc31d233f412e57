/* The token of a coherent file. The mount waits for it and unlocks it as for any lock, so it is asserted, doubted, lost
 * and moved by a rename like one. The difference is that it is kept until it is recalled. */
#include "lockclient/session/internal.h"

static bool link_has_tokens(const struct link *link)
{
	return link->stream.features & FEATURE_TOKENS;
}

bool session_has_tokens(const struct session *session)
{
	FOR_EACH_LINK(link, session)
		if (link->stream.introduced && !link_has_tokens(link))
			return false;
	return !session->config->local && !(session->config->withheld_features & FEATURE_TOKENS);
}

/* A file may be open already when an older server takes its slot over. There a shared onehost flock stands in for the
 * token: it keeps every other host off the file. */
void token_fit_to_server(const struct link *link, struct lock *lock)
{
	if (link_has_tokens(link))
		return;
	lock->coherent = false;
	if (lock->class != CLASS_TOKEN)
		return;
	lock->class = CLASS_FLOCK;
	if (lock->mode == MODE_WRITE)
		lock->mode = MODE_READ;
}

void tokens_recall(struct session *session, const struct key_state *key)
{
	const struct lock_holding *holding;
	LIST_FOREACH(holding, &key->file.holdings, by_file)
		if (holding->owner->name.class == CLASS_TOKEN)
			session->hooks.token_recalled(session->hooks.context, lock_holding_first(holding)->tag);
}

/* Under a delegation, for another inode of this mount that may be the same file. */
static bool is_awaited_here(const struct key_state *key)
{
	for (const struct lock_wait *wait = key->queue.waits; wait; wait = wait->next)
		if (is_for_token(call_of(wait)) && call_of(wait)->state.stage == STAGE_LOCAL)
			return true;
	return false;
}

void tokens_recall_unasked(struct session *session, const struct key_state *key)
{
	const struct link *link = link_of(session, key);
	bool server_never_recalls = link && !link_has_tokens(link);
	if (server_never_recalls || is_awaited_here(key))
		tokens_recall(session, key);
}

void token_on_recall(struct session *session, const struct link *link, const char *name)
{
	const struct key_state *key = mirror_find(session, name);
	if (!key || link_of(session, key) != link)
		return;
	session->counters.token_recalls++;
	tokens_recall(session, key);
}

bool session_holds_write_lock(const struct session *session, const char *name, int64_t offset)
{
	const struct key_state *key = mirror_find(session, name);
	return key && interval_find(key->file.spans[CLASS_FCNTL][1], (struct range){ offset, offset }, NULL, NULL);
}
