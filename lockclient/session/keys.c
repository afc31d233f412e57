/* The mirror: what this mount has on each key, and asserting that to the key's owner. */
#include "lockclient/session/internal.h"

#include <stdlib.h>
#include <string.h>

struct key_state *mirror_find(const struct session *session, const char *name)
{
	struct key_state *key;
	HASH_FIND(hh, session->keys, name, strlen(name), key);
	return key;
}

const struct lock_file *session_file(const struct session *session, const char *name, enum lock_mode *ret_delegation)
{
	const struct key_state *key = mirror_find(session, name);
	*ret_delegation = key ? key->delegation : MODE_NONE;
	return key ? &key->file : NULL;
}

static struct key_state *key_new(struct session *session, const char *name)
{
	size_t length = strlen(name);
	struct key_state *key = length <= LIMIT_KEY_BYTES ? calloc(1, sizeof *key + length + 1) : NULL;
	if (!key)
		return NULL;
	memcpy(key->name, name, length + 1);
	HASH_ADD_KEYPTR(hh, session->keys, key->name, length, key);
	if (!HASH_ADDED(key)) {
		free(key);
		return NULL;
	}
	key->slot = key_slot(name);
	LIST_INSERT_HEAD(&session->slots[key->slot].keys, key, by_slot);
	return key;
}

struct key_state *mirror_get(struct session *session, const char *name)
{
	struct key_state *key = mirror_find(session, name);
	if (!key)
		key = key_new(session, name);
	if (key)
		mirror_touch(session, key);
	return key;
}

void mirror_touch(struct session *session, struct key_state *key)
{
	if (!key->touched)
		TAILQ_INSERT_TAIL(&session->touched, key, by_touch);
	key->touched = true;
}

void mirror_settle(struct session *session, struct key_state *key)
{
	TAILQ_REMOVE(&session->touched, key, by_touch);
	key->touched = false;

	bool held = !LIST_EMPTY(&key->file.holdings) || has_unpublished(key);
	struct slot *slot = &session->slots[key->slot];
	slot->held_keys = slot->held_keys + held - key->counted;
	key->counted = held;
	session->held_slots &= ~SLOT_BIT(key->slot);
	if (slot->held_keys)
		session->held_slots |= SLOT_BIT(key->slot);

	bool awaits_mount = key->publishing || key->orphan_refreshes;
	if (held || key->queue.waits || key->op_count || key->delegation || key->dirty || awaits_mount)
		return;
	LIST_REMOVE(key, by_slot);
	HASH_DEL(session->keys, key);
	free(key);
}

void mirror_clear(struct session *session, struct key_state *key)
{
	while (!LIST_EMPTY(&key->file.holdings))
		lock_table_drop(&session->table, LIST_FIRST(&key->file.holdings));
	delegation_forget(session, key);
	key->dirty = false;
	mirror_touch(session, key);
}

void mirror_visit(const struct session *session, const struct key_state *key, held_lock_visitor *visit, void *context)
{
	struct held_lock held = { .key = key->name, .cutoff_ms = session->slots[key->slot].lease.cutoff_ms };
	if (has_unpublished(key))
		visit(context, &held);
	const struct lock_holding *holding;
	LIST_FOREACH(holding, &key->file.holdings, by_file) {
		if (class_is_guard(holding->owner->name.class))
			continue;
		held.pid = holding->pid;
		held.handle = 0;
		for (const struct lock_span *span = lock_holding_first(holding); span; span = lock_span_next(span)) {
			if (span->tag != held.handle) {
				held.handle = span->tag;
				visit(context, &held);
			}
			if (holding->only_tag)
				break;
		}
	}
}

struct lock_span *holding_span_of_handle(const struct lock_holding *holding, struct lock_span *from, uint64_t handle)
{
	if (holding->only_tag && holding->only_tag != handle)
		return NULL;
	while (from && from->tag != handle)
		from = lock_span_next(from);
	return from;
}

bool holding_has_handle(const struct lock_holding *holding, uint64_t handle)
{
	if (holding->only_tag)
		return holding->only_tag == handle;
	return holding_span_of_handle(holding, lock_holding_first(holding), handle) != NULL;
}

struct lock holding_whole_lock(const struct lock_holding *holding)
{
	const struct lock_owner_name *name = &holding->owner->name;
	return (struct lock){ .owner = name->id, .range = WHOLE_FILE, .class = name->class };
}

struct lock_label mirror_label(struct session *session, uint64_t handle, int32_t pid, struct label_buffer *buffer)
{
	buffer->command[0] = buffer->path[0] = '\0';
	if (session->hooks.describe)
		session->hooks.describe(session->hooks.context, handle, pid, buffer);
	return (struct lock_label){
		.pid = pid > 0 ? pid : 0,
		.command = buffer->command[0] ? buffer->command : NULL,
		.path = buffer->path[0] ? buffer->path : NULL,
	};
}

static bool assert_holding(struct session *session, struct link *link, struct key_state *key,
			   const struct lock_holding *holding)
{
	struct label_buffer buffer;
	const struct lock_span *span = lock_holding_first(holding);
	struct op op = {
		.kind = OP_ASSERT,
		.key = key->name,
		.waited_ms = later(0, session->now - holding->since_ms),
		.closing = holding->closing_until_ms > session->now,
	};
	if (!class_is_guard(holding->owner->name.class))
		op.label = mirror_label(session, span->tag, holding->pid, &buffer);
	for (; span; span = lock_span_next(span)) {
		op.lock = lock_of_span(span);
		op.going = holding->going && span->tag == holding->going;
		op.first = link->stream.ops_made + 1 == key->asserted_at;
		if (!op_push(link, key, &op))
			return false;
		op.label = (struct lock_label){ 0 };
		op.waited_ms = 0;
	}
	return true;
}

static bool assert_key(struct session *session, struct link *link, struct key_state *key)
{
	bool has_sent_changes = changes_send(session, link);
	key->asserted_at = link->stream.ops_made + 1;
	if (!has_sent_changes)
		return false;
	const struct lock_holding *holding;
	LIST_FOREACH(holding, &key->file.holdings, by_file)
		if (!assert_holding(session, link, key, holding))
			return false;
	if (LIST_EMPTY(&key->file.holdings) &&
	    !op_push(link, key, &(struct op){ .kind = OP_ASSERT, .key = key->name, .first = true }))
		return false;
	struct op *last = &TAILQ_LAST(&link->ops, op_queue)->op;
	last->last = true;
	last->delegation = key->delegation;
	return true;
}

void key_resync(struct session *session, struct key_state *key)
{
	mirror_touch(session, key);
	key->has_permit = false;
	for (struct lock_wait *wait = key->queue.waits; wait; wait = wait->next)
		call_set_stage(session, call_of(wait), STAGE_HELD);
	struct link *link = link_of(session, key);
	key->dirty = link && !assert_key(session, link, key);
	if (key->dirty) {
		ops_truncate(session, link, key->asserted_at - 1);
		session_repair_later(session);
	}
	tokens_recall_unasked(session, key);
	session->retry_held |= !key->dirty && key->queue.waits;
}
