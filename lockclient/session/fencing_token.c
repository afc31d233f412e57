/* A fencing token is fetched only when a program asks for it. The server just counts. The mount makes sure that one and
 * the same grant stood from before its request until after the reply, so the next holder's request comes later. */
#include "lockclient/session/internal.h"

#include <errno.h>

static bool is_locked_by_a_program(const struct key_state *key, enum lock_mode least_mode)
{
	const struct lock_holding *holding;
	LIST_FOREACH(holding, &key->file.holdings, by_file) {
		enum lock_class class = holding->owner->name.class;
		if ((class == CLASS_FCNTL || class == CLASS_FLOCK) &&
		    lock_holding_span(holding, WHOLE_FILE, least_mode))
			return true;
	}
	return false;
}

void fencing_token_forget(struct session *session, struct key_state *key)
{
	key->fencing = (struct fencing_token){ .grant = ++session->fencing_grants };
}

void fencing_token_note_grant(struct session *session, const struct lock_call *call)
{
	if (is_for_token(call) || class_is_guard(call->lock.class) || grant_is_covered(session, call))
		return;
	/* Anyone who can read the file can take read locks, and must not keep a writer from its token. */
	if (call->lock.mode == MODE_WRITE || !is_locked_by_a_program(call->state.key, MODE_WRITE))
		fencing_token_forget(session, call->state.key);
}

int session_fencing_token(struct session *session, const char *name, int64_t now, struct fencing_token *token)
{
	session_enter(session, now);
	struct key_state *key = mirror_find(session, name);
	if (!key || !is_locked_by_a_program(key, MODE_READ))
		return -ENODATA;
	if (is_in_doubt(session, key->slot))
		return -EAGAIN;
	if (!key->fencing.value && key->fencing.grant == token->grant)
		key->fencing.value = token->value;
	*token = key->fencing;
	return 0;
}
