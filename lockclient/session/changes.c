/* Change notices. Each release is preceded by all that its owner has not had from this mount, whether made here or
 * learnt from any owner. So what one lock has made visible, the next passes on. */
#include "lockclient/session/internal.h"

#include <errno.h>
#include <string.h>

struct sending {
	struct session *session;
	struct link *link;
};

static int push_change(void *context, const struct change *change, const char *key)
{
	const struct sending *sending = context;
	if (!op_push(sending->link, NULL, &(struct op){ .kind = OP_CHANGE, .key = key, .change = *change }))
		return -ENOMEM;
	TAILQ_LAST(&sending->link->ops, op_queue)->queued_ms = sending->session->now;
	return 0;
}

bool changes_send(struct session *session, struct link *link)
{
	struct session_changes *changes = &session->changes;
	uint64_t *cursor = &link->stream.changes_sent;
	if (!(link->stream.features & FEATURE_CHANGES) || *cursor == changes->log.position)
		return true;
	changes->sendings++;
	return change_log_read(&changes->log, cursor, session->now, push_change, &(struct sending){ session, link }) ==
	       0;
}

/* Queued ops are dropped, so a link that has any starts from the beginning. */
void changes_prepare_close(struct session *session)
{
	FOR_EACH_LINK(link, session) {
		link->owes_last_changes = link->stream.features & FEATURE_CHANGES;
		link->last_changes_sent = TAILQ_EMPTY(&link->ops) ? link->stream.changes_sent : 0;
	}
}

struct last_request {
	struct op *ops;
	size_t count, text;
};

static int add_to_last_request(void *context, const struct change *change, const char *key)
{
	struct last_request *last = context;
	last->text += key ? strlen(key) + 1 : 0;
	if (last->count == LIMIT_BATCH - 1 || last->text > LIMIT_BATCH_TEXT)
		return -E2BIG;
	last->ops[last->count++] = (struct op){ .kind = OP_CHANGE, .key = key, .change = *change };
	return 0;
}

void changes_fill_close(struct session *session, const struct link *link, struct request *request)
{
	const struct change_log *log = &session->changes.log;
	struct last_request last = { .ops = session->batch };
	uint64_t cursor = link->last_changes_sent;
	if (link->owes_last_changes && change_log_read(log, &cursor, session->now, add_to_last_request, &last) < 0) {
		last.ops[0] = (struct op){ .kind = OP_CHANGE,
					   .change = { CHANGE_EVERYTHING, log->origin, log->position, 0 } };
		last.count = 1;
	}
	request->ops = last.ops;
	request->op_count = last.count;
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
