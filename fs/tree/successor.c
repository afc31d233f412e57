#include "fs/tree/successor.h"

#include "core/timing.h"
#include "fs/tree/name.h"
#include "fs/tree/resolve.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { PROOFS = 2, COMPARED_BYTES = 32 * 1024 };

static unsigned hash_of(const char *name)
{
	unsigned hash;
	HASH_VALUE(name, strlen(name), hash);
	return hash;
}

/* Needs the tree's mutex. It stands for the last known path, which a file and its successor share. */
static uint64_t hash_of_path(const struct node *node, uint64_t hash_below)
{
	const uint64_t prime = 0x100000001b3;
	for (const struct name *name = LIST_FIRST(&node->names); name; name = LIST_FIRST(&name->parent->names))
		hash_below = hash_below * prime + hash_of(name->text);
	return hash_below;
}

static void take_turn(struct tree *tree, struct turn *turn, struct node *node, uint64_t hash_below, const void *file)
{
	pthread_mutex_lock(&tree->mutex);
	uint64_t hash = hash_of_path(node, hash_below);
	pthread_mutex_unlock(&tree->mutex);
	turn_begin(&tree->turns, turn, hash, file);
}

void successor_take_turn_on(struct tree *tree, struct turn *turn, struct node *parent, const char *name,
			    const void *file)
{
	if (tree->setup.policy->shares_inodes)
		take_turn(tree, turn, parent, hash_of(name), file);
}

void successor_take_turn(struct tree *tree, struct turn *turn, struct node *node, const void *file)
{
	if (tree->setup.policy->shares_inodes && S_ISREG(node->type))
		take_turn(tree, turn, node, 0, file);
}

/* 9p and CIFS tell nothing more of a removed file. Its time is the present, so that it never passes for unchanged. */
static struct attributes attributes_of_removed(off_t size)
{
	enum { BLOCK_BYTES = 512 };
	struct attributes attributes = { .stat = { .st_mode = S_IFREG, .st_blocks = size / BLOCK_BYTES + 1 } };
	clock_gettime(CLOCK_REALTIME, &attributes.stat.st_ctim);
	return attributes;
}

/* The size has just renewed what the backing has cached. */
static int stat_handle(const struct policy *policy, struct handle *handle, struct attributes *ret_attributes)
{
	off_t size;
	int r = policy->size(policy, handle->fd, &size);
	if (r < 0)
		return r;
	r = policy_identify(policy, handle->fd, ret_attributes);
	if (r == -ENOENT)
		*ret_attributes = attributes_of_removed(size);
	else if (r < 0)
		return r;
	ret_attributes->stat.st_size = size;
	handle->seen_size = size;
	handle->seen_time = ret_attributes->stat.st_mtim.tv_sec;
	return 0;
}

int successor_stat(struct tree *tree, struct handle *handle, struct attributes *ret_attributes)
{
	AUTO_TURN(turn);
	successor_take_turn(tree, &turn, handle->node, handle->node);
	return stat_handle(tree->setup.policy, handle, ret_attributes);
}

void successor_retire(struct tree *tree, struct node *node)
{
	node_retire(tree, node);
	tree->setup.discovered(tree->setup.context, node, DISCOVERED_REPLACEMENT);
}

/* By attributes. */

/* The kernel must get the open file's own size, even if the name has since been replaced yet again. */
static bool shared_inode_was_replaced(struct tree *tree, struct handle *handle, struct attributes *attributes)
{
	const struct policy *policy = tree->setup.policy;
	if (handle->seen_size == attributes->stat.st_size && handle->seen_time == attributes->stat.st_mtim.tv_sec)
		return false;
	AUTO_TURN(turn);
	successor_take_turn(tree, &turn, handle->node, &turn);
	struct attributes held;
	if (stat_handle(policy, handle, &held) < 0 || !attributes_differ(&held.stat, &attributes->stat))
		return false;
	if (policy->was_replaced(policy, handle->fd, &attributes->stat))
		return true;
	*attributes = held;
	return false;
}

static bool was_replaced(struct tree *tree, struct handle *handle, struct attributes *attributes)
{
	const struct policy *policy = tree->setup.policy;
	if (policy->shares_inodes)
		return shared_inode_was_replaced(tree, handle, attributes);
	struct stat known;
	node_recall(tree, handle->node, &known);
	return attributes_differ(&known, &attributes->stat) &&
	       policy->was_replaced(policy, handle->fd, &attributes->stat);
}

bool successor_confirm(struct tree *tree, struct node *node, struct attributes *attributes)
{
	if (!tree->setup.policy->was_replaced || !S_ISREG(node->type))
		return true;
	struct handle *handle = handle_latest(tree, node);
	bool replaced = handle && was_replaced(tree, handle, attributes);
	handle_unref(tree, handle);
	if (replaced)
		successor_retire(tree, node);
	return !replaced;
}

/* The confirmation may have come before the first open:
 *
 *   lookup   reads the new file's size, and finds no handle
 *   open     attaches a handle on the old file, and finds the node's attributes right
 *   lookup   presents the new size
 *
 * Each of the two looks after its own step, so one sees the other. */
bool successor_size_may_mislead(struct tree *tree, struct node *node, off_t presented)
{
	if (!tree->setup.policy->shares_inodes || !S_ISREG(node->type))
		return false;
	struct handle *handle = handle_latest(tree, node);
	bool differs = handle && handle->seen_size != presented;
	handle_unref(tree, handle);
	return differs;
}

/* A file that is being written also shows other attributes each time, but not one steady set through one descriptor. */
static bool are_different_files(const struct policy *policy, struct handle *old, struct handle *new,
				struct attributes *new_attributes)
{
	struct attributes first, again;
	if (stat_handle(policy, old, &first) < 0 || !attributes_differ(&first.stat, &new_attributes->stat))
		return false;
	for (int i = 0; i < PROOFS; i++) {
		if (stat_handle(policy, new, new_attributes) < 0 ||
		    !attributes_differ(&first.stat, &new_attributes->stat))
			return false;
		if (stat_handle(policy, old, &again) < 0 || attributes_differ(&first.stat, &again.stat))
			return false;
	}
	return true;
}

int successor_compare(struct tree *tree, struct node *node, struct handle *handle, struct attributes *ret_attributes)
{
	const struct policy *policy = tree->setup.policy;
	int r = stat_handle(policy, handle, ret_attributes);
	if (r < 0)
		return r;
	struct handle *other = node ? handle_latest(tree, node) : NULL;
	bool is_another_file = other && are_different_files(policy, other, handle, ret_attributes);
	handle_unref(tree, other);
	return is_another_file ? -ESTALE : 0;
}

/* By contents. */

struct sample {
	ssize_t count;
	char bytes[COMPARED_BYTES];
};

static bool samples_differ(const struct sample *a, const struct sample *b)
{
	return a->count != b->count || memcmp(a->bytes, b->bytes, a->count) != 0;
}

/* The open file is read before and after, as it may be being written. */
static bool contents_differ(struct tree *tree, struct handle *handle, int named_fd)
{
	const int fds[] = { handle->fd, named_fd, handle->fd };
	enum { BEFORE, NAMED, AFTER, SAMPLES };
	struct sample *samples = calloc(SAMPLES, sizeof *samples);
	if (!samples)
		return false;
	AUTO_TURN(turn);
	successor_take_turn(tree, &turn, handle->node, &turn);
	bool all_read = true;
	for (int i = 0; i < SAMPLES && all_read; i++) {
		samples[i].count = tree->setup.policy->read(fds[i], samples[i].bytes, COMPARED_BYTES, 0);
		all_read = samples[i].count >= 0;
	}
	bool differ = all_read && !samples_differ(&samples[BEFORE], &samples[AFTER]) &&
		      samples_differ(&samples[BEFORE], &samples[NAMED]);
	free(samples);
	return differ;
}

bool successor_check_name(struct tree *tree, struct handle *handle)
{
	const struct policy *policy = tree->setup.policy;
	bool compares_contents = policy->shares_inodes && (handle->flags & O_ACCMODE) != O_WRONLY;
	int flags = compares_contents ? policy_open_flags(policy, O_RDONLY) : O_PATH | O_CLOEXEC;
	struct attributes attributes;
	int fd = resolve_open(tree, NULL, handle->node, flags, &attributes);
	if (fd < 0)
		return fd != -ENOENT && fd != -ESTALE;
	bool replaced = compares_contents && contents_differ(tree, handle, fd);
	close(fd);
	if (replaced)
		successor_retire(tree, handle->node);
	return !replaced;
}

/* By a notice. */

/* This and the next need the tree's mutex. */
static struct lost_name *slot_of(struct tree *tree, const struct node *parent, const char *name, uint64_t *ret_hash)
{
	*ret_hash = parent->identity.inode ^ hash_of(name);
	return &tree->lost_names[*ret_hash % LOST_NAME_SLOTS];
}

/* Gives the name at the end of the path, or NULL, and when this mount last moved it or a directory above. */
static struct name *walk_and_record(struct tree *tree, const char *path, int64_t made_by_ms, int64_t *ret_moved_ms)
{
	struct node *parent = tree->root;
	*ret_moved_ms = 0;
	for (;;) {
		char text[NAME_MAX + 1];
		size_t length = strcspn(path, "/");
		if (length > NAME_MAX)
			return NULL;
		*(char *)mempcpy(text, path, length) = '\0';
		struct name *name = name_find(tree, parent, text);
		if (name)
			*ret_moved_ms = later(*ret_moved_ms, name->node->moved_ms);
		if (!path[length]) {
			uint64_t hash;
			struct lost_name *slot = slot_of(tree, parent, text, &hash);
			*slot = (struct lost_name){ hash, made_by_ms };
			return name;
		}
		if (!name)
			return NULL;
		parent = name->node;
		path += length + 1;
	}
}

/* A notice can be a second or two late, and until then the name leads to the old directory's node:
 *
 *   host A   removes d, and makes it again
 *   host B   opens d/f, the new directory's, below the node that it had for d
 *   host B   gets the notice
 *
 * So files that were opened since the change move to a node for the new directory. */
static void retire_directory(struct tree *tree, struct node *directory, int64_t made_by_ms)
{
	node_retire(tree, directory);
	size_t count;
	struct node **files = handles_list_files(tree, &count);
	for (size_t i = 0; i < count; i++) {
		if (node_is_below(tree, files[i], directory)) {
			bool is_in_successor = handles_oldest_ms(tree, files[i]) > made_by_ms;
			if (!is_in_successor || node_move_to_successor(tree, files[i], directory) < 0)
				tree->setup.discovered(tree->setup.context, files[i], DISCOVERED_REPLACEMENT);
		}
		node_unref(tree, files[i]);
	}
	free(files);
}

/* A node that was found, or whose handles were all opened, after the change is the successor's already. */
void successor_note_lost_name(struct tree *tree, const char *path, int64_t made_by_ms)
{
	if (tree->setup.policy->has_identity)
		return;
	pthread_mutex_lock(&tree->mutex);
	int64_t moved_ms;
	struct name *name = walk_and_record(tree, path, made_by_ms, &moved_ms);
	struct node *node = name ? name->node : NULL;
	if (node)
		node->references++;
	pthread_mutex_unlock(&tree->mutex);
	if (!node)
		return;
	int64_t opened_ms = S_ISREG(node->type) ? handles_oldest_ms(tree, node) : NEVER;
	bool is_older = later(opened_ms == NEVER ? node->found_ms : opened_ms, moved_ms) <= made_by_ms;
	if (is_older && S_ISDIR(node->type))
		retire_directory(tree, node, made_by_ms);
	else if (is_older)
		successor_retire(tree, node);
	node_unref(tree, node);
}

bool successor_name_was_lost(struct tree *tree, struct node *parent, const char *name)
{
	pthread_mutex_lock(&tree->mutex);
	uint64_t hash;
	const struct lost_name *slot = slot_of(tree, parent, name, &hash);
	bool was_lost = slot->hash == hash;
	pthread_mutex_unlock(&tree->mutex);
	return was_lost;
}

void successor_catch_up(struct tree *tree, struct handle *handle)
{
	if (tree->setup.policy->has_identity)
		return;
	pthread_mutex_lock(&tree->mutex);
	const struct name *name = name_of(handle->node);
	uint64_t hash = 0;
	const struct lost_name *slot = name ? slot_of(tree, name->parent, name->text, &hash) : NULL;
	bool was_overtaken = slot && slot->hash == hash && handle->opened_ms < slot->made_by_ms;
	pthread_mutex_unlock(&tree->mutex);
	if (was_overtaken)
		successor_retire(tree, handle->node);
}
