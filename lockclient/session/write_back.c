/* Reports of mapped pages that are written back with no token. The server warns if no lock orders two hosts' reports.
 */
#include "lockclient/session/internal.h"

#include <string.h>

enum { MOST_QUEUED_OPS = 256 };

/* It is only for a warning, so it is dropped unless it can leave soon. */
void session_note_write_back(struct session *session, const char *name, const char *path, int64_t cached_ms,
			     int64_t now)
{
	struct link *link = session->slots[key_slot(name)].link;
	if (!link || !link->in_touch || !(link->stream.features & FEATURE_TOKENS) || strlen(name) > LIMIT_KEY_BYTES)
		return;
	const struct key_state *key = mirror_find(session, name);
	bool is_used_alone = key && key->delegation == MODE_WRITE;
	if (is_used_alone || link->stream.ops_made - link->stream.ops_applied >= MOST_QUEUED_OPS)
		return;
	session_enter(session, now);
	struct op op = {
		.kind = OP_WRITE_BACK,
		.key = name,
		.label.path = path,
		.waited_ms = later(session->now - cached_ms, 0),
	};
	if (op_push(link, NULL, &op))
		TAILQ_LAST(&link->ops, op_queue)->queued_ms = session->now;
}

void write_back_on_unordered(struct session *session, const struct event *event)
{
	session->counters.unordered_write_backs++;
	if (session->hooks.unordered)
		session->hooks.unordered(session->hooks.context, event->key, event->path, event->host);
}
