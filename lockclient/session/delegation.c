/* Keeping a delegation, and handing it back. While one is on its way back, the key's calls are held. */
#include "lockclient/session/internal.h"

#include <assert.h>

void delegation_accept(struct session *session, struct key_state *key, enum lock_mode mode)
{
	if (!key->delegation) {
		key->used_ms = session->now;
		TAILQ_INSERT_TAIL(&session->kept, key, by_delegation);
		session->delegation_count++;
	}
	key->delegation = mode;
}

void delegation_use(struct session *session, struct key_state *key)
{
	key->used_ms = session->now;
	TAILQ_REMOVE(&session->kept, key, by_delegation);
	TAILQ_INSERT_TAIL(&session->kept, key, by_delegation);
}

void delegation_forget(struct session *session, struct key_state *key)
{
	if (!key->delegation)
		return;
	if (key->returning == RETURN_NONE)
		TAILQ_REMOVE(&session->kept, key, by_delegation);
	session->delegation_count--;
	key->delegation = MODE_NONE;
	key->returning = RETURN_NONE;
	key->unpublished = false;
	mirror_touch(session, key);
}

void delegation_return(struct session *session, struct key_state *key)
{
	if (key->returning == RETURN_PUBLISHING)
		return;
	if (!key->unpublished) {
		delegation_forget(session, key);
		key_resync(session, key);
		return;
	}
	if (key->returning == RETURN_NONE)
		TAILQ_REMOVE(&session->kept, key, by_delegation);
	key->returning = RETURN_QUEUED;
	/* A publish for an earlier delegation may have missed these pages. Its report brings us back here. */
	if (key->publishing)
		return;
	if (session->hooks.start_publish(session->hooks.context, key->name) < 0) {
		session_repair_later(session);
		return;
	}
	key->returning = RETURN_PUBLISHING;
	key->publishing = true;
	key->unpublished = false;
}

void session_published(struct session *session, const char *name, int64_t now)
{
	struct key_state *key = mirror_find(session, name);
	assert(key && key->publishing);
	session_enter(session, now);
	key->publishing = false;
	mirror_touch(session, key);
	if (key->returning != RETURN_NONE) {
		key->returning = RETURN_QUEUED;
		delegation_return(session, key);
	}
	session_leave(session);
}

int64_t delegations_due(const struct session *session)
{
	const struct key_state *key = TAILQ_FIRST(&session->kept);
	return key ? key->used_ms + DELEGATION_IDLE_MS : NEVER;
}

void delegations_tick(struct session *session)
{
	while (session->now >= delegations_due(session))
		delegation_return(session, TAILQ_FIRST(&session->kept));
}
