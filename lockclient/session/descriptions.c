/* A server asks who has and who awaits this mount's locks. Finding out reads /proc, so the mount does it on a thread of
 * its own, once for all the questions that have come meanwhile. */
#include "lockclient/session/internal.h"

#include <stdlib.h>
#include <string.h>

/* With two keys to describe, or no memory for one, all are. */
static void want(struct session_descriptions *wanted, const char *key)
{
	bool is_same = wanted->key && key && strcmp(wanted->key, key) == 0;
	if (is_same)
		return;
	free(wanted->key);
	wanted->key = key && !wanted->is_wanted ? strdup(key) : NULL;
	wanted->is_wanted = true;
}

void descriptions_on_question(struct session *session, struct link *link, const struct event *event)
{
	if (!session->hooks.start_describing) {
		op_push(link, NULL, &(struct op){ .kind = OP_DESCRIBED, .question = event->question });
		return;
	}
	link->stream.description_asked = event->question;
	want(&session->descriptions, event->key);
	session->hooks.start_describing(session->hooks.context);
}

/* Returns whether to go on. */
static bool visit_key(const struct key_state *key, lock_user_visitor *visit, void *context)
{
	const struct lock_holding *holding;
	LIST_FOREACH(holding, &key->file.holdings, by_file) {
		struct lock_user user = {
			.key = key->name,
			.lock = holding_whole_lock(holding),
			.handle = lock_holding_first(holding)->tag,
			.pid = holding->pid,
		};
		if (class_is_programs(user.lock.class) && !visit(context, &user))
			return false;
	}
	for (const struct lock_wait *wait = key->queue.waits; wait; wait = wait->next) {
		const struct lock_call *call = call_of(wait);
		struct lock_user user = { key->name, call->lock, call->handle, call->pid };
		if (call->action == CALL_LOCK && class_is_programs(user.lock.class) && !visit(context, &user))
			return false;
	}
	return true;
}

bool session_begin_descriptions(struct session *session, lock_user_visitor *visit, void *context)
{
	struct session_descriptions *wanted = &session->descriptions;
	if (!wanted->is_wanted)
		return false;
	FOR_EACH_LINK(link, session) {
		link->stream.description_begun = link->stream.description_asked;
		link->stream.description_asked = 0;
	}
	const struct key_state *only = wanted->key ? mirror_find(session, wanted->key) : NULL;
	if (only)
		visit_key(only, visit, context);
	const struct key_state *key = wanted->key ? NULL : session->keys;
	while (key && visit_key(key, visit, context))
		key = key->hh.next;
	free(wanted->key);
	*wanted = (struct session_descriptions){ 0 };
	return true;
}

/* If memory is short, the listing does without. */
void session_describe(struct session *session, const struct lock_user *user, const struct lock_label *label)
{
	struct link *link = session->slots[key_slot(user->key)].link;
	if (link && link->stream.description_begun)
		op_push(link, NULL,
			&(struct op){ .kind = OP_LABEL, .key = user->key, .lock = user->lock, .label = *label });
}

void session_end_descriptions(struct session *session)
{
	FOR_EACH_LINK(link, session) {
		if (link->stream.description_begun)
			op_push(link, NULL,
				&(struct op){ .kind = OP_DESCRIBED, .question = link->stream.description_begun });
		link->stream.description_begun = 0;
	}
}
