/* A link's two numbered streams: ops going up, and events coming down. */
#include "core/text.h"
#include "lockclient/session/internal.h"

#include <stdlib.h>
#include <string.h>

static size_t size_of_label(const struct lock_label *label)
{
	return size_of_text(label->command) + size_of_text(label->path) + size_of_text(label->user) +
	       size_of_text(label->command_line);
}

uint64_t op_push(struct link *link, struct key_state *key, const struct op *op)
{
	size_t label_size = size_of_label(&op->label);
	struct queued_op *queued = malloc(sizeof *queued + label_size + (key ? 0 : size_of_text(op->key)));
	if (!queued)
		return 0;
	queued->op = *op;
	token_fit_to_server(link, &queued->op.lock);
	char *end = queued->text;
	queued->op.label.command = copy_text(&end, op->label.command);
	queued->op.label.path = copy_text(&end, op->label.path);
	queued->op.label.user = copy_text(&end, op->label.user);
	queued->op.label.command_line = copy_text(&end, op->label.command_line);
	if (!key)
		queued->op.key = copy_text(&end, op->key);
	queued->key = key;
	if (key)
		key->op_count++;
	queued->number = ++link->stream.ops_made;
	TAILQ_INSERT_TAIL(&link->ops, queued, entry);
	return queued->number;
}

static void op_free(struct session *session, struct link *link, struct queued_op *queued)
{
	TAILQ_REMOVE(&link->ops, queued, entry);
	if (queued->key) {
		queued->key->op_count--;
		mirror_touch(session, queued->key);
	}
	free(queued);
}

void ops_truncate(struct session *session, struct link *link, uint64_t kept)
{
	for (struct queued_op *queued = TAILQ_LAST(&link->ops, op_queue), *previous; queued && queued->number > kept;
	     queued = previous) {
		previous = TAILQ_PREV(queued, op_queue, entry);
		op_free(session, link, queued);
	}
	link->stream.ops_made = kept;
}

static void retire_ops(struct session *session, struct link *link, uint64_t through)
{
	for (struct queued_op *queued = TAILQ_FIRST(&link->ops), *next; queued && queued->number <= through;
	     queued = next) {
		next = TAILQ_NEXT(queued, entry);
		link->stream.ops_applied = queued->number;
		enum op_kind kind = queued->op.kind;
		struct lock_call *call = call_find(link, kind == OP_CANCEL ? queued->op.call : queued->number);
		op_free(session, link, queued);
		if (call)
			call_on_applied(session, call, kind);
	}
	if (link->stream.waits_op <= link->stream.ops_applied)
		probe_link_done(session, link);
}

void ops_fill_request(struct session *session, struct link *link, enum lane lane, struct request *request)
{
	size_t text = 0;
	const struct queued_op *queued;
	TAILQ_FOREACH(queued, &link->ops, entry) {
		const struct op *op = &queued->op;
		text += size_of_text(op->key) + size_of_label(&op->label);
		if (request->op_count == LIMIT_BATCH || text > LIMIT_BATCH_TEXT)
			break;
		session->batch[request->op_count] = *op;
		if (op->kind == OP_CHANGE || op->kind == OP_WRITE_BACK)
			session->batch[request->op_count].change.age_ms += session->now - queued->queued_ms;
		request->op_count++;
	}
	request->ops = session->batch;
	if (!request->op_count)
		return;
	request->first_op = link->stream.ops_applied + 1;
	link->stream.batches[lane] = (struct batch){ request->first_op, link->stream.ops_applied + request->op_count };
}

uint64_t ops_on_their_way(const struct link *link, enum lane lane)
{
	uint64_t carried = link->lanes[lane].in_flight ? link->stream.batches[lane].last : 0;
	return carried > link->stream.ops_applied ? carried : link->stream.ops_applied;
}

bool session_has_ops(const struct session *session, unsigned link)
{
	return !TAILQ_EMPTY(&session->links[link]->ops);
}

static void on_recall(struct session *session, const struct link *link, const char *name)
{
	struct key_state *key = mirror_find(session, name);
	if (!key || link_of(session, key) != link || !key->delegation)
		return;
	session->counters.recalls++;
	delegation_return(session, key);
}

static void handle_event(struct session *session, struct link *link, const struct event *event)
{
	struct lock_call *call = call_find(link, event->call);
	switch (event->kind) {
	case EVENT_GRANTED:
		grant_on_event(session, link, event);
		break;
	case EVENT_CONFLICT:
	case EVENT_FREE:
	case EVENT_REFUSED:
	case EVENT_ONEHOST:
		if (call && call->state.stage == STAGE_SENT)
			acquire_on_answer(session, call, event);
		break;
	case EVENT_RECALL:
		on_recall(session, link, event->key);
		break;
	case EVENT_TOKEN_RECALL:
		token_on_recall(session, link, event->key);
		break;
	case EVENT_UNORDERED:
		write_back_on_unordered(session, event);
		break;
	case EVENT_DESCRIBE:
		descriptions_on_question(session, link, event);
		break;
	case EVENT_OFFER:
		slots_offer(session, link, event);
		break;
	case EVENT_WITHDRAW:
		slots_withdraw(session, link, event->slots);
		break;
	case EVENT_QUESTION:
		closing_on_question(session, link, event);
		break;
	case EVENT_CHECK_MARKER:
		marker_on_question(session, link, event);
		break;
	case EVENT_CHANGE:
		changes_on_event(session, link, event);
		break;
	case EVENT_EDGE:
		probe_on_edge(session, link, event);
		break;
	}
}

void stream_receive(struct session *session, struct link *link, const struct reply *reply)
{
	struct stream_state *stream = &link->stream;
	if (reply->applied > stream->ops_made || reply->first_event > stream->events_seen + 1) {
		session_mark_lost(session, "the lock server's messages were out of step");
		return;
	}
	for (size_t i = 0; i < reply->event_count && !session->loss_cause[0]; i++) {
		if (reply->first_event + i <= stream->events_seen)
			continue;
		stream->events_seen++;
		handle_event(session, link, &reply->events[i]);
	}
	if (!session->loss_cause[0])
		retire_ops(session, link, reply->applied);
}
