/* A fencing token is fetched only when a program asks for it. The server just counts. The mount makes sure that one and
 * the same grant stood from before its request until after the reply, so the next holder's request comes later. */
#include "lockclient/session/internal.h"

#include <errno.h>

static bool is_locked_by_a_program(const struct key_state *key)
{
	const struct lock_holding *holding;
	LIST_FOREACH(holding, &key->file.holdings, by_file)
		if (class_is_programs(holding->owner->name.class))
			return true;
	return false;
}

static bool has_writer_of_whole_file(const struct key_state *key)
{
	const struct lock_holding *holding;
	LIST_FOREACH(holding, &key->file.holdings, by_file)
		if (class_is_programs(holding->owner->name.class) &&
		    lock_holding_covers(holding, WHOLE_FILE, MODE_WRITE))
			return true;
	return false;
}

void fencing_token_forget(struct session *session, struct key_state *key)
{
	key->fencing = (struct fencing_token){ .grant = ++session->fencing_grants };
}

void fencing_token_note_grant(struct session *session, const struct lock_call *call)
{
	if (!class_is_programs(call->lock.class) || grant_is_covered(session, call))
		return;
	/* Anyone who can read the file can take read locks, and must not keep a writer from its token. */
	if (call->lock.mode == MODE_WRITE || !has_writer_of_whole_file(call->state.key))
		fencing_token_forget(session, call->state.key);
}

int session_fencing_token(struct session *session, const char *name, int64_t now, struct fencing_token *token)
{
	session_enter(session, now);
	struct key_state *key = mirror_find(session, name);
	if (!key || !is_locked_by_a_program(key))
		return -ENODATA;
	if (is_in_doubt(session, key->slot))
		return -EAGAIN;
	if (!key->fencing.value && key->fencing.grant == token->grant)
		key->fencing.value = token->value;
	*token = key->fencing;
	return 0;
}
