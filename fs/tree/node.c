#include "fs/tree/handle.h"
#include "fs/tree/kept.h"
#include "fs/tree/name.h"
#include "fs/tree/walk.h"
#include "support/clock.h"

#include <assert.h>
#include <errno.h>
#include <sodium.h>

enum { DEEPEST_MOVE = 64, NAME_MARGIN_MS = 1000 };

static bool is_one_per_inode(const struct tree *tree)
{
	return tree->setup.config->keys == KEYS_INODE;
}

static struct node *find_by_identity(struct tree *tree, struct file_identity identity)
{
	struct file_identity key;
	memset(&key, 0, sizeof key);
	key.device = identity.device;
	key.inode = identity.inode;
	key.variant = identity.variant;
	struct node *node;
	HASH_FIND(hh, tree->by_identity, &key, sizeof key, node);
	return node;
}

/* A hash of the name, so that a file that has been forgotten gets its number back; but never one that is in use. */
static struct file_identity invent_identity(struct tree *tree, struct node *parent, const char *name)
{
	unsigned char key[crypto_shorthash_KEYBYTES] = { 0 };
	uint64_t hash;
	memcpy(key, &parent->identity.inode, sizeof parent->identity.inode);
	crypto_shorthash((unsigned char *)&hash, (const unsigned char *)name, strlen(name), key);
	struct file_identity identity = { .device = parent->identity.device, .inode = (hash >> 2) + FUSE_ROOT_ID + 1 };
	while (find_by_identity(tree, identity))
		identity.inode++;
	return identity;
}

static struct node *create(struct tree *tree, struct file_identity identity, const struct attributes *attributes,
			   bool hashed)
{
	struct node *node = calloc(1, tree->setup.node_bytes);
	if (!node)
		return NULL;
	node->identity.device = identity.device;
	node->identity.inode = identity.inode;
	node->identity.variant = identity.variant;
	node->birth = attributes->birth;
	node->handle_hash = attributes->handle_hash;
	node->type = attributes->stat.st_mode & S_IFMT;
	node->found_ms = clock_now_ms();
	node->attributes = attributes->stat;
	node->kernel_size = attributes->stat.st_size;
	node->hashed = hashed;
	if (hashed) {
		HASH_ADD(hh, tree->by_identity, identity, sizeof node->identity, node);
		if (!HASH_ADDED(node)) {
			free(node);
			return NULL;
		}
	}
	LIST_INSERT_HEAD(&tree->all, node, entry);
	tree->node_count++;
	return node;
}

static struct file_identity identity_of(const struct tree *tree, const struct attributes *attributes)
{
	dev_t device = backing_root_steady_device(tree->setup.config->root, attributes->stat.st_dev);
	return (struct file_identity){ .device = device, .inode = attributes->stat.st_ino };
}

/* The identity that the file's node has, or is to get. Programs take two files with one number for one file, and
 * find(1) for a loop. So the first to be seen keeps the backing's number, and any other gets a variant of it. */
static struct file_identity identity_among_nodes(struct tree *tree, const struct attributes *attributes)
{
	struct file_identity plain = identity_of(tree, attributes), variant = plain;
	variant.variant = attributes->handle_hash;
	if (attributes->handle_hash == 0 || find_by_identity(tree, variant))
		return variant;
	const struct node *first = find_by_identity(tree, plain);
	return first && first->handle_hash != attributes->handle_hash ? variant : plain;
}

int tree_init(struct tree *tree, const struct tree_setup *setup)
{
	assert(setup->node_bytes >= sizeof(struct node) && setup->handle_bytes >= sizeof(struct handle));
	*tree = (struct tree){
		.setup = *setup,
		.mutex = PTHREAD_MUTEX_INITIALIZER,
		.renames.changed = PTHREAD_COND_INITIALIZER,
	};
	handles_init(tree);
	kept_init(tree);
	turns_init(&tree->turns);
	struct attributes attributes;
	struct root_directory *directory = backing_root_get(setup->config->root);
	assert(directory);
	int r = setup->policy->stat(setup->policy, directory->fd, "", &attributes);
	root_directory_unref(directory);
	if (r < 0)
		return r;
	if (!tree->setup.policy->has_identity)
		attributes.stat.st_ino = FUSE_ROOT_ID;
	tree->root = create(tree, identity_of(tree, &attributes), &attributes, is_one_per_inode(tree));
	if (!tree->root)
		return -ENOMEM;
	tree->root->references = UINT64_MAX / 2; /* the kernel forgets it without having looked it up */
	return 0;
}

void tree_free(struct tree *tree)
{
	assert(LIST_EMPTY(&tree->handles.all));
	kept_free(tree);
	HASH_CLEAR(hh, tree->by_identity);
	HASH_CLEAR(hh, tree->by_name);
	for (struct node *node = LIST_FIRST(&tree->all), *next_node; node; node = next_node) {
		for (struct name *name = LIST_FIRST(&node->names), *next_name; name; name = next_name) {
			next_name = LIST_NEXT(name, entry);
			free(name);
		}
		next_node = LIST_NEXT(node, entry);
		free(node->file_handle);
		free(node);
	}
}

struct node *node_of(struct tree *tree, fuse_ino_t ino)
{
	return ino == FUSE_ROOT_ID ? tree->root : (struct node *)(uintptr_t)ino;
}

fuse_ino_t node_id(const struct tree *tree, const struct node *node)
{
	return node == tree->root ? FUSE_ROOT_ID : (uintptr_t)node;
}

static struct node *ref_and_unlock(struct tree *tree, struct node *node)
{
	if (node)
		node->references++;
	pthread_mutex_unlock(&tree->mutex);
	return node;
}

void node_ref(struct tree *tree, struct node *node)
{
	assert(node);
	pthread_mutex_lock(&tree->mutex);
	ref_and_unlock(tree, node);
}

void node_forget(struct tree *tree, struct node *node, uint64_t references)
{
	pthread_mutex_lock(&tree->mutex);
	name_release_node(tree, node, references);
	pthread_mutex_unlock(&tree->mutex);
}

void node_unref(struct tree *tree, struct node *node)
{
	if (node)
		node_forget(tree, node, 1);
}

bool node_matches(const struct tree *tree, const struct node *node, const struct attributes *attributes)
{
	if (node->type != (attributes->stat.st_mode & S_IFMT))
		return false;
	struct file_identity found = identity_of(tree, attributes);
	return !tree->setup.policy->has_identity ||
	       (node->identity.device == found.device && node->identity.inode == found.inode &&
		node->birth == attributes->birth && node->handle_hash == attributes->handle_hash);
}

/* A file that this mount has removed is neither one that has a name, nor another that it has removed. */
bool nodes_surely_differ(struct tree *tree, struct node *a, struct node *b)
{
	if (tree->setup.policy->has_identity)
		return a->identity.device != b->identity.device || a->identity.inode != b->identity.inode ||
		       a->birth != b->birth || a->handle_hash != b->handle_hash;
	if (a->identity.inode == b->identity.inode)
		return false; /* this mount has linked one from the other */
	pthread_mutex_lock(&tree->mutex);
	bool both_are_accounted_for = (a->is_unlinked || name_of(a)) && (b->is_unlinked || name_of(b));
	bool differ = both_are_accounted_for && (a->is_unlinked || b->is_unlinked);
	pthread_mutex_unlock(&tree->mutex);
	return differ;
}

bool node_was_unlinked(struct tree *tree, struct node *node)
{
	pthread_mutex_lock(&tree->mutex);
	bool was_unlinked = node->is_unlinked;
	pthread_mutex_unlock(&tree->mutex);
	return was_unlinked;
}

bool node_is_open(struct tree *tree, const struct node *node)
{
	pthread_mutex_lock(&tree->mutex);
	bool is_open = node->open_files > 0;
	pthread_mutex_unlock(&tree->mutex);
	return is_open;
}

bool node_is_below(struct tree *tree, struct node *node, const struct node *ancestor)
{
	pthread_mutex_lock(&tree->mutex);
	bool is_below = name_is_below(node, ancestor);
	pthread_mutex_unlock(&tree->mutex);
	return is_below;
}

bool node_is_open_to_all(struct tree *tree, struct node *directory)
{
	pthread_mutex_lock(&tree->mutex);
	while ((directory->attributes.st_mode & S_IXOTH) && !LIST_EMPTY(&directory->names))
		directory = LIST_FIRST(&directory->names)->parent;
	bool is_open = directory->attributes.st_mode & S_IXOTH;
	pthread_mutex_unlock(&tree->mutex);
	return is_open;
}

struct node *node_child(struct tree *tree, struct node *parent, const char *name)
{
	pthread_mutex_lock(&tree->mutex);
	struct name *found = name_find(tree, parent, name);
	return ref_and_unlock(tree, found ? found->node : NULL);
}

struct node *node_parent(struct tree *tree, struct node *node)
{
	pthread_mutex_lock(&tree->mutex);
	struct name *name = LIST_FIRST(&node->names);
	return ref_and_unlock(tree, name ? name->parent : NULL);
}

static struct node *find(struct tree *tree, const struct finding *finding, const struct name *name)
{
	struct node *node = name ? name->node : NULL;
	if (is_one_per_inode(tree))
		node = find_by_identity(tree, identity_among_nodes(tree, &finding->attributes));
	return node && node_matches(tree, node, &finding->attributes) ? node : NULL;
}

struct node *node_find(struct tree *tree, const struct finding *finding)
{
	pthread_mutex_lock(&tree->mutex);
	return ref_and_unlock(tree, find(tree, finding, name_find(tree, finding->parent, finding->name)));
}

/* Programs that lock with link(2) compare the numbers of the two names, so they share one. */
static struct node *create_link(struct tree *tree, const struct finding *finding)
{
	struct node *origin = finding->link_source->origin ? finding->link_source->origin : finding->link_source;
	struct node *node = create(tree, origin->identity, &finding->attributes, false);
	if (node) {
		node->origin = origin;
		origin->references++;
	}
	return node;
}

static struct node *create_for(struct tree *tree, const struct finding *finding)
{
	const struct attributes *attributes = &finding->attributes;
	if (!tree->setup.policy->has_identity && finding->link_source)
		return create_link(tree, finding);
	if (!tree->setup.policy->has_identity)
		return create(tree, invent_identity(tree, finding->parent, finding->name), attributes, true);
	struct file_identity identity = identity_among_nodes(tree, attributes);
	struct node *earlier = find_by_identity(tree, identity);
	if (earlier)
		name_unhash_node(tree, earlier);
	return create(tree, identity, attributes, is_one_per_inode(tree));
}

static int bind_name(struct tree *tree, const struct finding *finding, struct name *name, struct node *node)
{
	if (name && name->node == node) {
		LIST_REMOVE(name, entry);
		LIST_INSERT_HEAD(&node->names, name, entry);
		return 0;
	}
	if (S_ISDIR(node->type) && name_is_below(finding->parent, node))
		return -ELOOP;
	bool was_moved_elsewhere = !LIST_EMPTY(&node->names) && finding->attributes.stat.st_nlink == 1;
	if (was_moved_elsewhere)
		node->old_name_until_ms = clock_awake_ms() + tree->setup.config->attr_timeout_ms + NAME_MARGIN_MS;
	if (name)
		name_remove(tree, name);
	return name_add(tree, node, finding->parent, finding->name, finding->attributes.stat.st_nlink == 1);
}

static bool is_overtaken_by_rename(struct tree *tree, const struct finding *finding)
{
	return finding->walk && walk_is_overtaken(tree, finding->walk);
}

static int link_locked(struct tree *tree, const struct finding *finding, struct node **ret_node, bool *ret_known)
{
	if (is_overtaken_by_rename(tree, finding))
		return -EAGAIN;
	struct name *name = name_find(tree, finding->parent, finding->name);
	struct node *node = find(tree, finding, name);
	*ret_known = node != NULL;
	bool rebound_since = name && name->node != node && name->binding > finding->bindings;
	if (rebound_since)
		return -EAGAIN;
	if (!node)
		node = create_for(tree, finding);
	if (!node)
		return -ENOMEM;
	node->references++;
	int r = bind_name(tree, finding, name, node);
	if (r < 0) {
		name_release_node(tree, node, 1);
		return r;
	}
	tree->links_recorded++;
	node->is_unlinked = false; /* it had a link that this mount did not know of */
	*ret_node = node;
	return 0;
}

int node_link(struct tree *tree, const struct finding *finding, struct node **ret_node, bool *ret_known)
{
	assert(S_ISDIR(finding->parent->type));
	*ret_node = NULL;
	pthread_mutex_lock(&tree->mutex);
	int r = link_locked(tree, finding, ret_node, ret_known);
	pthread_mutex_unlock(&tree->mutex);
	return r;
}

int node_missing(struct tree *tree, const struct finding *finding)
{
	pthread_mutex_lock(&tree->mutex);
	struct name *name = name_find(tree, finding->parent, finding->name);
	bool made_since = name && name->binding > finding->bindings;
	bool overtaken = made_since || is_overtaken_by_rename(tree, finding);
	if (name && !overtaken)
		name_remove(tree, name);
	pthread_mutex_unlock(&tree->mutex);
	return overtaken ? -EAGAIN : 0;
}

/* Without a time of birth, a new file with the same number would pass for this one:
 *
 *   open     has looked the old file up
 *   unlink   removes it; a create gets its number, and gives its node the new name
 *   open     follows that name
 */
static void unhash_if_deleted(struct tree *tree, struct node *node)
{
	if (node->is_unlinked && node->open_files == 0 && is_one_per_inode(tree))
		name_unhash_node(tree, node);
}

void node_unlink(struct tree *tree, struct node *parent, const char *name, bool was_last)
{
	pthread_mutex_lock(&tree->mutex);
	struct name *found = name_find(tree, parent, name);
	if (found) {
		struct node *node = found->node;
		node->is_unlinked = was_last;
		name_remove(tree, found);
		unhash_if_deleted(tree, node);
	}
	pthread_mutex_unlock(&tree->mutex);
}

void node_note_open(struct tree *tree, struct node *node)
{
	pthread_mutex_lock(&tree->mutex);
	node->open_files++;
	ref_and_unlock(tree, node);
}

void node_note_closing(struct tree *tree, struct node *node)
{
	pthread_mutex_lock(&tree->mutex);
	assert(node->open_files > 0);
	node->open_files--;
	unhash_if_deleted(tree, node);
	pthread_mutex_unlock(&tree->mutex);
}

static struct node *take_name(struct tree *tree, struct node *parent, const char *text)
{
	struct name *name = name_find(tree, parent, text);
	struct node *node = name ? name->node : NULL;
	if (name)
		name_remove(tree, name);
	return node;
}

/* The tree can lag behind other hosts' renames, so a move that the backing allows may make a loop in it. */
static void give_name(struct tree *tree, struct node *node, struct node *parent, const char *text)
{
	if (!node || name_is_below(parent, node))
		return;
	node->moved_ms = clock_now_ms();
	(void)name_add(tree, node, parent, text, false);
}

void node_rename(struct tree *tree, struct node *from_parent, const char *from, struct node *to_parent, const char *to,
		 bool exchange)
{
	pthread_mutex_lock(&tree->mutex);
	struct node *moved = take_name(tree, from_parent, from), *displaced = take_name(tree, to_parent, to);
	if (displaced)
		displaced->references++;
	give_name(tree, moved, to_parent, to);
	give_name(tree, exchange ? displaced : NULL, from_parent, from);
	name_release_node(tree, displaced, 1);
	pthread_mutex_unlock(&tree->mutex);
}

bool node_try_next_name(struct tree *tree, struct node *node)
{
	pthread_mutex_lock(&tree->mutex);
	struct name *name = name_of(node);
	bool has_another = name && LIST_NEXT(name, entry);
	if (has_another)
		name_remove(tree, name);
	pthread_mutex_unlock(&tree->mutex);
	return has_another;
}

void node_retire(struct tree *tree, struct node *node)
{
	pthread_mutex_lock(&tree->mutex);
	for (struct name *name; (name = name_of(node));)
		name_remove(tree, name);
	/* An invented number stays taken, so that the next file of that name shows another. */
	if (tree->setup.policy->has_identity)
		name_unhash_node(tree, node);
	pthread_mutex_unlock(&tree->mutex);
}

/* Gives the directory that has this one's last known path now, with a reference, and makes it if there is none. */
static struct node *successor_of(struct tree *tree, struct node *directory, struct node *retired, unsigned depth)
{
	const struct name *last_known = LIST_FIRST(&directory->names);
	if (!last_known || depth > DEEPEST_MOVE)
		return NULL;
	struct node *parent = last_known->parent;
	if (directory == retired)
		parent->references++;
	else
		parent = successor_of(tree, parent, retired, depth + 1);
	if (!parent)
		return NULL;
	struct finding finding = {
		.parent = parent,
		.name = last_known->text,
		.attributes.stat = directory->attributes,
		.bindings = UINT64_MAX,
	};
	struct node *successor = NULL;
	bool known;
	(void)link_locked(tree, &finding, &successor, &known);
	name_release_node(tree, parent, 1);
	return successor;
}

int node_move_to_successor(struct tree *tree, struct node *node, struct node *retired)
{
	pthread_mutex_lock(&tree->mutex);
	struct name *name = name_of(node);
	bool is_below = name && name_is_below(node, retired);
	struct node *parent = is_below ? successor_of(tree, name->parent, retired, 0) : NULL;
	bool is_free = parent && !name_find(tree, parent, name->text);
	int r = is_free ? name_add(tree, node, parent, name->text, true) : -ESTALE;
	name_release_node(tree, parent, 1);
	pthread_mutex_unlock(&tree->mutex);
	return r;
}

/* The mount is one device, so files of other devices below the backing need numbers apart. */
static ino_t shown_number(const struct tree *tree, struct file_identity identity)
{
	const uint64_t golden_ratio = 0x9e3779b97f4a7c15;
	return identity.inode ^ identity.variant ^ (identity.device ^ tree->root->identity.device) * golden_ratio;
}

void node_present(struct tree *tree, struct node *node, struct stat *attributes)
{
	attributes->st_ino = shown_number(tree, node->identity);
	node->privileged = attributes->st_mode & (S_ISUID | S_ISGID);
	if (node->kernel_size != attributes->st_size)
		node->kernel_size = -1; /* the kernel ignores attributes that something newer has overtaken */
	pthread_mutex_lock(&tree->mutex);
	if (!tree->setup.policy->counts_links && attributes->st_nlink > 0 && name_of(node))
		attributes->st_nlink = (node->origin ? node->origin : node)->links;
	node->attributes = *attributes;
	pthread_mutex_unlock(&tree->mutex);
}

void node_recall(struct tree *tree, struct node *node, struct stat *ret_attributes)
{
	pthread_mutex_lock(&tree->mutex);
	*ret_attributes = node->attributes;
	pthread_mutex_unlock(&tree->mutex);
}

static struct file_identity listed_identity(struct tree *tree, struct node *parent, const char *text)
{
	struct name *name = strcmp(text, "..") == 0 ? LIST_FIRST(&parent->names) : NULL;
	if (name)
		return name->parent->identity;
	if (strcmp(text, ".") == 0 || strcmp(text, "..") == 0)
		return parent->identity;
	name = name_find(tree, parent, text);
	return name ? name->node->identity : invent_identity(tree, parent, text);
}

ino_t node_listed_number(struct tree *tree, struct node *parent, const char *name, ino_t inode)
{
	struct file_identity identity = { .device = parent->identity.device, .inode = inode };
	if (!tree->setup.policy->has_identity) {
		pthread_mutex_lock(&tree->mutex);
		identity = listed_identity(tree, parent, name);
		pthread_mutex_unlock(&tree->mutex);
	}
	return shown_number(tree, identity);
}
