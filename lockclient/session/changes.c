/* Change notices. Each release is preceded by all that its owner has not had from this mount, whether made here or
 * learnt from any owner. So what one lock has made visible, the next passes on. */
#include "lockclient/session/internal.h"

#include <errno.h>

static int push_change(void *link, const struct change *change, const char *key)
{
	return op_push(link, NULL, &(struct op){ .kind = OP_CHANGE, .key = key, .change = *change }) ? 0 : -ENOMEM;
}

bool changes_send(struct session *session, struct link *link)
{
	struct session_changes *changes = &session->changes;
	uint64_t *cursor = &link->stream.changes_sent;
	if (!(link->stream.features & FEATURE_CHANGES) || *cursor == changes->log.position)
		return true;
	changes->sendings++;
	return change_log_read(&changes->log, cursor, session->now, push_change, link) == 0;
}

static void tell_mount(struct session *session, enum change_kind kind, const char *key, int64_t made_by_ms)
{
	const struct session_hooks *hooks = &session->hooks;
	if (!hooks->changed || hooks->changed(hooks->context, kind, key, made_by_ms))
		session->refresh_counter++;
}

void changes_on_event(struct session *session, struct link *link, const struct event *event)
{
	const struct change *change = &event->change;
	if (change_log_add(&session->changes.log, change, event->key, &link->stream.changes_sent, session->now))
		tell_mount(session, change->kind, event->key, change_latest_time(change, session->now));
}

void changes_on_stale_grant(struct session *session, const struct link *link)
{
	session->refresh_counter++;
	if (link && link->stream.features & FEATURE_CHANGES)
		return;
	change_log_add_everything(&session->changes.log);
	tell_mount(session, CHANGE_EVERYTHING, NULL, session->now);
}

void session_note_change(struct session *session, enum change_kind kind, const char *key, int64_t now)
{
	struct session_changes *changes = &session->changes;
	if (session->config->local || session->closing)
		return;
	session_enter(session, now);
	change_log_add_own(&changes->log, kind, key, session->now);
	if (change_is_urgent(kind)) {
		changes->urgent_slot = key_slot(key);
		changes->due_ms = later(session->now, changes->sent_unasked_ms + URGENT_CHANGES_MS);
	}
}

uint64_t session_change_sendings(const struct session *session)
{
	return session->changes.sendings;
}

void changes_send_urgent(struct session *session)
{
	struct session_changes *changes = &session->changes;
	if (session->now < changes->due_ms)
		return;
	struct link *link = session->slots[changes->urgent_slot].link;
	bool is_done = session->closing || (link && link->in_touch && changes_send(session, link));
	changes->sent_unasked_ms = session->now;
	changes->due_ms = is_done ? NEVER : session->now + URGENT_CHANGES_MS;
}
