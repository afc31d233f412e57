/* Keeping a delegation, and handing it back. While one is on its way back, the key's calls are held. */
#include "lockclient/session/internal.h"

static void unlist(struct session *session, struct key_state *key)
{
	if (key->returning == RETURN_NONE)
		TAILQ_REMOVE(&session->kept, key, by_delegation);
	else if (key->returning == RETURN_QUEUED)
		TAILQ_REMOVE(&session->to_publish, key, by_delegation);
}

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
	unlist(session, key);
	session->delegation_count--;
	key->delegation = MODE_NONE;
	key->returning = RETURN_NONE;
	key->unpublished = false;
	mirror_touch(session, key);
}

void delegation_return(struct session *session, struct key_state *key, bool urgent)
{
	if (key->returning == RETURN_PUBLISHING)
		return;
	if (!key->unpublished) {
		delegation_forget(session, key);
		key_resync(session, key);
		return;
	}
	unlist(session, key);
	key->returning = RETURN_QUEUED;
	if (urgent)
		TAILQ_INSERT_HEAD(&session->to_publish, key, by_delegation);
	else
		TAILQ_INSERT_TAIL(&session->to_publish, key, by_delegation);
}

bool session_wants_publish(const struct session *session)
{
	return !session->publishing && !TAILQ_EMPTY(&session->to_publish);
}

const char *session_next_publish(struct session *session)
{
	if (!session_wants_publish(session))
		return NULL;
	struct key_state *key = session->publishing = TAILQ_FIRST(&session->to_publish);
	unlist(session, key);
	key->returning = RETURN_PUBLISHING;
	key->unpublished = false;
	return key->name;
}

void session_published(struct session *session, int64_t now)
{
	session_enter(session, now);
	struct key_state *key = session->publishing;
	session->publishing = NULL;
	mirror_touch(session, key);
	if (key->returning == RETURN_PUBLISHING) {
		key->returning = RETURN_QUEUED;
		TAILQ_INSERT_HEAD(&session->to_publish, key, by_delegation);
		delegation_return(session, key, true);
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
		delegation_return(session, TAILQ_FIRST(&session->kept), false);
}
