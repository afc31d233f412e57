#include "fs/locks/changes.h"

#include "core/fold.h"
#include "core/key.h"
#include "fs/cache/notices.h"
#include "fs/locks/spellings.h"
#include "fs/tree/successor.h"

#include <sodium.h>
#include <stdlib.h>

/* Never 0, and the same for each spelling of a file. Two files with one hash cost only a needless refresh. */
static uint64_t changes_hash_key(const struct locks *locks, const char *key)
{
	static const unsigned char seed[crypto_shorthash_KEYBYTES];
	char folded[LIMIT_KEY_BYTES + 1];
	size_t size = strlen(key) + 1;
	if (config_has_spellings(locks->config) && size <= sizeof folded) {
		fold_key(memcpy(folded, key, size));
		key = folded;
	}
	uint64_t hash;
	crypto_shorthash((unsigned char *)&hash, (const unsigned char *)key, strlen(key), seed);
	return hash ? hash : 1;
}

/* Takes over `path`, which may be NULL. */
static char *key_of_path(const struct locks *locks, char *path)
{
	char *key = path ? key_for_path(locks->config->volume, path) : NULL;
	free(path);
	return key;
}

/* It leaves the device out, as another host may see the file on the volume's own. NULL if memory is short. */
static char *key_of_file(struct locks *locks, struct node *node)
{
	if (locks->config->keys == KEYS_PATH)
		return key_of_path(locks, node_volume_path(locks->tree, node));
	return key_for_inode(locks->config->volume, 0, node->identity.inode);
}

uint64_t locks_hash_file(struct locks *locks, struct node *node)
{
	const struct filesystem_config *config = locks->config;
	bool hosts_may_disagree = config->keys == KEYS_INODE && node->identity.device != config->marker_device;
	char *key = hosts_may_disagree ? NULL : key_of_file(locks, node);
	uint64_t hash = key ? changes_hash_key(locks, key) : 0;
	free(key);
	return hash;
}

/* Takes over `key`. Without one, or with one too long to send, anything may have changed. */
static void note(struct locks *locks, enum change_kind kind, char *key)
{
	bool can_name_it = key && strlen(key) <= LIMIT_KEY_BYTES;
	lock_client_note_change(locks->client, can_name_it ? kind : CHANGE_EVERYTHING, can_name_it ? key : NULL);
	free(key);
}

/* A notice that has not left yet also stands for later changes, unless the file's key has changed. `noted` is set last,
 * so that no other writer counts on a notice that is not in the log yet. */
void locks_note_changed_file(struct locks *locks, struct node *node)
{
	spellings_note_changed_file(locks, node);
	if (locks->config->session.local || !S_ISREG(node->type))
		return;
	bool is_astray = notices_is_astray(node);
	uint64_t events = lock_client_change_sendings(locks->client) + locks->tree->renames.sequence + 1;
	uint64_t occasion = 2 * events + is_astray;
	if (node_locks_of(node)->noted == occasion)
		return;
	note(locks, CHANGE_FILE, is_astray ? key_for_path(locks->config->volume, "") : key_of_file(locks, node));
	node_locks_of(node)->noted = occasion;
}

void locks_note_lost_name(struct locks *locks, struct node *parent, const char *name, bool moves_tree)
{
	spellings_note_lost_name(locks, parent, name);
	if (locks->config->session.local || locks->config->keys != KEYS_PATH)
		return;
	char *key = key_of_path(locks, node_child_volume_path(locks->tree, parent, name));
	note(locks, moves_tree ? CHANGE_TREE : CHANGE_NAME, key);
}

/* The key of the empty path stands for a file that has lost its name. */
static void take_file(struct locks *locks, const char *key)
{
	bool is_unnamed = locks->config->keys == KEYS_PATH && !strchr(key, '/');
	if (is_unnamed)
		notices_take_unnamed(locks->cache);
	else
		notices_take_file(locks->cache, changes_hash_key(locks, key));
}

struct name_loss {
	struct locks *locks;
	enum change_kind kind;
	int64_t made_by_ms;
};

static void take_lost_name(void *context, const char *key)
{
	const struct name_loss *loss = context;
	struct locks *locks = loss->locks;
	int64_t made_by_ms = loss->made_by_ms;
	const char *subdirectory = locks->config->subdirectory;
	char *path = key_path(key);
	bool takes_the_backing_away = path && key_is_within(subdirectory, path);
	if (!path || takes_the_backing_away) {
		notices_take_everything(locks->cache);
	} else if (key_is_within(path, subdirectory)) {
		if (loss->kind == CHANGE_TREE)
			notices_take_lost_tree(locks->cache, path, made_by_ms);
		else
			notices_take_lost_name(locks->cache, changes_hash_key(locks, key), made_by_ms);
		successor_note_lost_name(locks->tree, path + strlen(subdirectory) + 1, made_by_ms);
	}
	free(path);
}

bool changes_take(struct locks *locks, enum change_kind kind, const char *key, int64_t made_by_ms)
{
	if (!locks->cache->kernel.is_mounted)
		return false;
	struct name_loss loss = { locks, kind, made_by_ms };
	switch (kind) {
	case CHANGE_EVERYTHING:
		notices_take_everything(locks->cache);
		break;
	case CHANGE_FILE:
		take_file(locks, key);
		break;
	case CHANGE_NAME:
	case CHANGE_TREE:
		spellings_each_other_key(locks, key, take_lost_name, &loss);
		take_lost_name(&loss, key);
		break;
	}
	return true;
}
