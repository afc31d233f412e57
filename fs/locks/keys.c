#include "fs/locks/keys.h"

#include "core/key.h"
#include "support/log.h"

#include <errno.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>

static int name_key(const struct filesystem_config *config, const struct node *node, const char *path, char **ret_text)
{
	dev_t device = node->identity.device == config->marker_device ? 0 : node->identity.device;
	if (config->keys == KEYS_PATH)
		*ret_text = key_for_path(config->volume, path);
	else if (device == 0 || config->session.local)
		*ret_text = key_for_inode(config->volume, device, node->identity.inode);
	else
		return -ENOLCK; /* each host numbers its devices in its own way */
	return *ret_text ? 0 : -ENOMEM;
}

int file_key_name(struct filesystem *filesystem, struct node *node, char **ret_text)
{
	char *path = node_volume_path(filesystem, node);
	int result = path ? name_key(filesystem->config, node, path, ret_text) : -ENOMEM;
	free(path);
	return result;
}

struct file_key *file_key_find(struct lock_state *state, const char *text)
{
	struct file_key *key;
	HASH_FIND_STR(state->keys, text, key);
	return key;
}

static struct file_key *add_key(struct lock_state *state, char *text)
{
	struct file_key *key = calloc(1, sizeof *key);
	if (!key)
		return NULL;
	key->text = text;
	HASH_ADD_KEYPTR(hh, state->keys, text, strlen(text), key);
	if (HASH_ADDED(key))
		return key;
	free(key);
	return NULL;
}

struct file_key *file_key_get(struct lock_state *state, char *text)
{
	if (!text)
		return NULL;
	struct file_key *key = file_key_find(state, text);
	if (key || !(key = add_key(state, text)))
		free(text);
	if (key)
		key->references++;
	return key;
}

void file_key_put(struct lock_state *state, struct file_key *key)
{
	if (!key || --key->references > 0)
		return;
	HASH_DEL(state->keys, key);
	free(key->text);
	free(key);
}

void file_key_assign(struct lock_state *state, struct node *node, struct file_key *key)
{
	struct file_key *old = node->locks.key;
	if (old)
		LIST_REMOVE(node, locks.key_entry);
	if (key) {
		LIST_INSERT_HEAD(&key->nodes, node, locks.key_entry);
		key->references++;
	}
	node->locks.key = key;
	node->locks.has_key = key != NULL;
	file_key_put(state, old);
}

/* A glob with a slash is matched against the path from the volume's root, and any other against the name. */
static bool matches_any(const char *globs, const char *path)
{
	char glob[PATH_MAX];
	while (globs && *globs) {
		size_t length = strcspn(globs, ":");
		if (length < sizeof glob) {
			*(char *)mempcpy(glob, globs, length) = '\0';
			const char *subject = strchr(glob, '/') ? path + (glob[0] != '/') : strrchr(path, '/') + 1;
			if (fnmatch(glob, subject, 0) == 0)
				return true;
		}
		globs += length + (globs[length] == ':');
	}
	return false;
}

static bool is_moving(const struct lock_state *state, const char *text)
{
	return state->moving[0] && (key_is_within(text, state->moving[0]) || key_is_within(text, state->moving[1]));
}

bool file_key_answers_to(const struct lock_state *state, const struct file_key *key, const char *text)
{
	return strcmp(key->text, text) == 0 || (is_moving(state, text) && is_moving(state, key->text));
}

void file_key_each_mapped(struct lock_state *state, const char *text, void (*visit)(void *context, struct node *node),
			  void *context)
{
	bool moving = is_moving(state, text);
	struct file_key *key = moving ? state->keys : file_key_find(state, text);
	for (; key; key = moving ? key->hh.next : NULL) {
		struct node *node;
		LIST_FOREACH(node, &key->nodes, locks.key_entry)
			if (coherence_may_have_dirty_pages(node) && file_key_answers_to(state, key, text))
				visit(context, node);
	}
}

/* Returns -EAGAIN if a rename may be changing the path. */
static int take_key(struct lock_state *state, struct node *node, const char *path)
{
	const struct filesystem_config *config = state->filesystem->config;
	char *text;
	int result = name_key(config, node, path, &text);
	if (result == -ENOLCK)
		log_warning("cannot lock %s: it is on another file system than the volume's root; mount that one apart",
			    path);
	if (result < 0)
		return result;
	if (is_moving(state, text)) {
		free(text);
		return -EAGAIN;
	}
	struct file_key *key = file_key_get(state, text);
	if (!key)
		return -ENOMEM;
	node->locks.onehost = matches_any(config->onehost, path);
	file_key_assign(state, node, key);
	file_key_put(state, key);
	return 0;
}

static int settle_key(struct lock_state *state, struct node *node)
{
	if (node->locks.key)
		return is_moving(state, node->locks.key->text) ? -EAGAIN : 0;
	char *path = node_volume_path(state->filesystem, node);
	int result = path ? take_key(state, node, path) : -ENOMEM;
	free(path);
	return result;
}

int file_key_begin(struct lock_state *state, struct node *node, struct file_key **ret_key, bool *ret_onehost)
{
	int result;
	pthread_mutex_lock(&state->mutex);
	while ((result = settle_key(state, node)) == -EAGAIN)
		pthread_cond_wait(&state->calls_changed, &state->mutex);
	if (result == 0) {
		*ret_key = node->locks.key;
		*ret_onehost = node->locks.onehost;
		node->locks.key->references++;
		node->locks.key->submitting++;
	}
	pthread_mutex_unlock(&state->mutex);
	return result;
}

void file_key_submitted(struct lock_state *state, struct file_key *key)
{
	pthread_mutex_lock(&state->mutex);
	if (--key->submitting == 0 && state->moving[0])
		pthread_cond_broadcast(&state->calls_changed);
	pthread_mutex_unlock(&state->mutex);
}

void file_key_leave(struct lock_state *state, struct node *node)
{
	pthread_mutex_lock(&state->mutex);
	if (node->locks.handles == 0) {
		file_key_assign(state, node, NULL);
		node->locks.claims = 0;
		node->locks.unreported = 0;
	}
	pthread_mutex_unlock(&state->mutex);
}

/* A refused program reopens the file for each try, so this must outlast the key. */
static bool is_first_refusal(struct lock_state *state, const struct file_key *key)
{
	for (size_t i = 0; i < ONEHOST_MEMORY && i < state->onehost_count; i++)
		if (state->onehost_logged[i] == key->hh.hashv)
			return false;
	state->onehost_logged[state->onehost_count++ % ONEHOST_MEMORY] = key->hh.hashv;
	return true;
}

void file_key_explain_onehost(struct lock_state *state, const char *text)
{
	char *path = NULL;
	pthread_mutex_lock(&state->mutex);
	struct file_key *key = file_key_find(state, text);
	if (key && !LIST_EMPTY(&key->nodes) && is_first_refusal(state, key))
		path = node_volume_path(state->filesystem, LIST_FIRST(&key->nodes));
	pthread_mutex_unlock(&state->mutex);
	if (path)
		log_warning("%s is in use on another host, and only one host at a time may lock it (onehost): "
			    "its users share memory, which locks cannot carry",
			    path);
	free(path);
}
