#include "fs/locks/keys.h"

#include "core/fold.h"
#include "core/key.h"
#include "core/timing.h"
#include "fs/cache/coherent.h"
#include "fs/cache/pages.h"
#include "fs/locks/numbering.h"
#include "support/clock.h"
#include "support/log.h"

#include <assert.h>
#include <errno.h>
#include <stdio.h>

char *file_key_for_path(const struct filesystem_config *config, const char *path)
{
	char *text = key_for_path(config->volume, path);
	if (text && config->session.local && config_has_spellings(config))
		fold_key(text);
	return text;
}

static int name_key(const struct filesystem_config *config, const struct node *node, const char *path, char **ret_text)
{
	enum numbering numbering = numbering_of(config, node);
	dev_t device = backing_root_steady_device(config->root, node->identity.device); /* this undoes the exchange */
	if (config->keys == KEYS_PATH)
		*ret_text = file_key_for_path(config, path);
	else if (numbering == NUMBERING_INODE || numbering == NUMBERING_LOCAL_INODE)
		*ret_text = key_for_inode(config->volume, 0, node->identity.inode);
	else if (numbering == NUMBERING_DEVICE_AND_INODE)
		*ret_text = key_for_inode(config->volume, device, node->identity.inode);
	else
		return -ENOLCK;
	return *ret_text ? 0 : -ENOMEM;
}

int file_key_name(struct locks *locks, struct node *node, char **ret_text)
{
	char *path = node_volume_path(locks->tree, node);
	if (!path)
		return -ENOMEM;
	int r = name_key(locks->config, node, path, ret_text);
	free(path);
	return r;
}

struct file_key *file_key_find(struct locks *locks, const char *text)
{
	struct file_key *key;
	HASH_FIND_STR(locks->keys, text, key);
	return key;
}

static struct file_key *add_key(struct locks *locks, char *text)
{
	struct file_key *key = calloc(1, sizeof *key);
	if (!key)
		return NULL;
	key->text = text;
	HASH_ADD_KEYPTR(hh, locks->keys, text, strlen(text), key);
	if (HASH_ADDED(key))
		return key;
	free(key);
	return NULL;
}

struct file_key *file_key_get(struct locks *locks, char *text)
{
	struct file_key *key = file_key_find(locks, text);
	if (!key)
		key = add_key(locks, text);
	if (!key || key->text != text)
		free(text);
	if (key)
		key->references++;
	return key;
}

void file_key_put(struct locks *locks, struct file_key *key)
{
	if (!key)
		return;
	assert(key->references > 0);
	key->references--;
	if (key->references > 0)
		return;
	HASH_DEL(locks->keys, key);
	free(key->text);
	free(key);
}

void file_key_assign(struct locks *locks, struct node *node, struct file_key *key)
{
	struct locked_node *locked = (struct locked_node *)node;
	struct file_key *old = locked->locks.key;
	if (old)
		LIST_REMOVE(locked, locks.key_entry);
	if (key) {
		LIST_INSERT_HEAD(&key->nodes, locked, locks.key_entry);
		key->references++;
	}
	locked->locks.key = key;
	locked->locks.has_key = key != NULL;
	file_key_put(locks, old);
}

bool file_key_is_moving(const struct locks *locks, const char *text)
{
	const struct key_move *move;
	LIST_FOREACH(move, &locks->moves, entry)
		if (key_is_within(text, move->keys.from) || key_is_within(text, move->keys.to))
			return true;
	return false;
}

bool file_key_answers_to(const struct locks *locks, const struct file_key *key, const char *text)
{
	if (strcmp(key->text, text) == 0)
		return true;
	return file_key_is_moving(locks, text) && file_key_is_moving(locks, key->text);
}

static void each_mapped_node(struct file_key *key, void (*visit)(void *context, struct node *node), void *context)
{
	struct locked_node *locked;
	LIST_FOREACH(locked, &key->nodes, locks.key_entry)
		if (pages_may_be_dirty(node_of_locked(locked)))
			visit(context, node_of_locked(locked));
}

void file_key_each_mapped(struct locks *locks, const char *text, void (*visit)(void *context, struct node *node),
			  void *context)
{
	if (file_key_is_moving(locks, text)) {
		for (struct file_key *key = locks->keys; key; key = key->hh.next)
			if (file_key_is_moving(locks, key->text))
				each_mapped_node(key, visit, context);
		return;
	}
	struct file_key *key = file_key_find(locks, text);
	if (key)
		each_mapped_node(key, visit, context);
}

/* Nodes that may be one file must keep each other out. If those differ among themselves, 0 conflicts with them all. */
static int32_t choose_incarnation(struct locks *locks, const struct file_key *key, struct node *node)
{
	if (locks->config->session.introduction.kernel)
		return numbering_incarnation(locks->config, node);
	if (!numbering_may_share_key(locks->config, node))
		return 0;
	const struct locked_node *same = NULL;
	struct locked_node *other;
	LIST_FOREACH(other, &key->nodes, locks.key_entry) {
		if (nodes_surely_differ(locks->tree, node, node_of_locked(other)))
			continue;
		if (same && same->locks.incarnation != other->locks.incarnation)
			return 0;
		same = other;
	}
	if (same)
		return same->locks.incarnation;
	locks->last_incarnation = locks->last_incarnation % INT32_MAX + 1;
	return locks->last_incarnation;
}

/* One process's locks on two files with one key must not merge. Deadlocks are not found through a mask, so the first
 * file has none. */
static uint64_t choose_owner_mask(struct locks *locks, const struct file_key *key, struct node *node)
{
	const uint64_t golden_ratio = 0x9e3779b97f4a7c15;
	struct locked_node *other;
	LIST_FOREACH(other, &key->nodes, locks.key_entry)
		if (!nodes_surely_differ(locks->tree, node, node_of_locked(other)))
			return other->locks.owner_mask;
	return LIST_EMPTY(&key->nodes) ? 0 : ++locks->owner_masks * golden_ratio;
}

/* Returns -EAGAIN if a rename may be changing the path. */
static int take_key(struct locks *locks, struct node *node, const char *path)
{
	const struct filesystem_config *config = locks->config;
	char *text;
	int result = name_key(config, node, path, &text);
	if (result == -ENOLCK && numbering_of(config, node) == NUMBERING_NONE)
		log_warning("cannot lock %s: hosts may not agree on the inode numbers of the file system that it is "
			    "on; give latchfs that file system as the backing of another mount",
			    path);
	if (result < 0)
		return result;
	if (file_key_is_moving(locks, text)) {
		free(text);
		return -EAGAIN;
	}
	struct file_key *key = file_key_get(locks, text);
	if (!key)
		return -ENOMEM;
	node_locks_of(node)->onehost = sharing_restricts_locks(sharing_of_path(config, path));
	node_locks_of(node)->incarnation = choose_incarnation(locks, key, node);
	node_locks_of(node)->owner_mask = choose_owner_mask(locks, key, node);
	file_key_assign(locks, node, key);
	file_key_put(locks, key);
	return 0;
}

static int settle_key(struct locks *locks, struct node *node)
{
	if (node_locks_of(node)->key)
		return file_key_is_moving(locks, node_locks_of(node)->key->text) ? -EAGAIN : 0;
	char *path = node_volume_path(locks->tree, node);
	int result = path ? take_key(locks, node, path) : -ENOMEM;
	free(path);
	return result;
}

static int await_key(struct locks *locks, struct node *node, int64_t patience_ms)
{
	int r = settle_key(locks, node);
	if (r != -EAGAIN)
		return r;
	if (patience_ms == NEVER) {
		while ((r = settle_key(locks, node)) == -EAGAIN)
			pthread_cond_wait(&locks->keys_changed, &locks->mutex);
		return r;
	}
	struct timespec deadline = clock_deadline(CLOCK_MONOTONIC, patience_ms);
	while (r == -EAGAIN &&
	       pthread_cond_clockwait(&locks->keys_changed, &locks->mutex, CLOCK_MONOTONIC, &deadline) == 0)
		r = settle_key(locks, node);
	return r;
}

/* A read lock may be a downgrade. */
static bool may_give_up_a_lock(const struct lock_call *call)
{
	if (call->action == CALL_LOCK)
		return call->lock.mode == MODE_READ;
	return call->action != CALL_QUERY;
}

int file_key_begin(struct locks *locks, struct node *node, struct lock_call *call, int64_t patience_ms,
		   struct file_key **ret_key)
{
	pthread_mutex_lock(&locks->mutex);
	int r = await_key(locks, node, patience_ms);
	if (r < 0) {
		pthread_mutex_unlock(&locks->mutex);
		return r;
	}
	struct file_key *key = node_locks_of(node)->key;
	key->references++;
	key->submitting++;
	if (may_give_up_a_lock(call))
		key->suspicions = locks->cache->suspicions;
	call->key = key->text;
	call->lock.onehost = node_locks_of(node)->onehost || is_coherent(node);
	call->lock.coherent = is_coherent(node);
	call->lock.incarnation = node_locks_of(node)->incarnation;
	pthread_mutex_unlock(&locks->mutex);
	*ret_key = key;
	return 0;
}

void file_key_submitted(struct locks *locks, struct file_key *key)
{
	pthread_mutex_lock(&locks->mutex);
	assert(key->submitting > 0);
	key->submitting--;
	if (key->submitting == 0 && !LIST_EMPTY(&locks->moves))
		pthread_cond_broadcast(&locks->keys_changed);
	pthread_mutex_unlock(&locks->mutex);
}

void file_key_end(struct locks *locks, struct file_key *key)
{
	pthread_mutex_lock(&locks->mutex);
	file_key_put(locks, key);
	pthread_mutex_unlock(&locks->mutex);
}

void file_key_leave(struct locks *locks, struct node *node)
{
	pthread_mutex_lock(&locks->mutex);
	if (node_locks_of(node)->handles == 0) {
		file_key_assign(locks, node, NULL);
		node_locks_of(node)->unreported = 0;
	}
	pthread_mutex_unlock(&locks->mutex);
}
