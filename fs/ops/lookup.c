/* LOOKUP and FORGET. */
#include "fs/backing/credentials.h"
#include "fs/backing/descriptor.h"
#include "fs/cache/alias.h"
#include "fs/cache/coherent.h"
#include "fs/cache/dentries.h"
#include "fs/cache/gather.h"
#include "fs/cache/kernel.h"
#include "fs/ops/entry.h"
#include "fs/ops/operations.h"
#include "fs/tree/kept.h"
#include "fs/tree/relocate.h"
#include "fs/tree/successor.h"
#include "fs/tree/walk.h"

enum { LOOKUP_TRIES = 32 };

/* A name that another host has created must be found at once, so the kernel may not remember that one is missing.
 * The exception is FILE-SUFFIX beside a FILE that is locked here: a database looks for its journal at every lock. */
static bool is_companion_of_locked_file(struct tree *tree, const struct finding *finding)
{
	const char *dash = strrchr(finding->name, '-');
	if (!dash || (strcmp(dash, "-journal") != 0 && strcmp(dash, "-wal") != 0))
		return false;
	char *stem = strndup(finding->name, dash - finding->name);
	if (!stem)
		return false;
	struct node *file = node_child(tree, finding->parent, stem);
	bool locked = file && node_locks_of(file)->has_key;
	node_unref(tree, file);
	free(stem);
	return locked;
}

static int record_missing(struct filesystem *filesystem, const struct finding *finding,
			  struct fuse_entry_param *ret_entry)
{
	*ret_entry = (struct fuse_entry_param){ 0 };
	int r = node_missing(&filesystem->tree, finding);
	if (r < 0)
		return r;
	if (is_companion_of_locked_file(&filesystem->tree, finding))
		ret_entry->entry_timeout = dentries_allow_name(&filesystem->cache, finding, NULL, NO_REVALIDATOR);
	return 0;
}

/* This open is the name's latest, so a node whose handles are on another file has lost the name. */
static int identify_opened(struct filesystem *filesystem, const struct finding *finding, struct handle *handle,
			   struct attributes *ret_attributes)
{
	struct tree *tree = &filesystem->tree;
	if (!filesystem->policy.shares_inodes)
		return policy_identify(&filesystem->policy, handle->fd, ret_attributes);
	struct node *node = node_find(tree, finding);
	int r = successor_compare(tree, node, handle, ret_attributes);
	bool was_replaced = node && r == -ESTALE;
	if (was_replaced)
		successor_retire(tree, node);
	node_unref(tree, node);
	return was_replaced ? 0 : r;
}

/* For the second try of an open; see estale_retry.h. Any failure but a missing name is left for the open to meet. */
static int open_ahead(fuse_req_t request, int directory_fd, struct finding *finding, struct turn *turn,
		      struct handle **ret_handle)
{
	struct filesystem *filesystem = filesystem_of(request);
	int flags;
	if (!S_ISREG(finding->attributes.stat.st_mode) || !retry_is_expected(request, finding->name, &flags))
		return 0;
	successor_take_turn_on(&filesystem->tree, turn, finding->parent, finding->name, turn);
	struct handle *handle;
	if (handle_reserve(&filesystem->tree, fuse_req_ctx(request)->uid, &handle) < 0)
		return 0;
	handle->flags = policy_open_flags(&filesystem->policy, flags);
	caller_drop_credit(request); /* it was for the directory */
	handle->fd = descriptor_open(request, directory_fd, finding->name, handle->flags, 0);
	struct attributes opened;
	int r = handle->fd < 0 ? handle->fd : identify_opened(filesystem, finding, handle, &opened);
	if (r == 0 && S_ISREG(opened.stat.st_mode)) {
		finding->attributes = opened;
		*ret_handle = handle;
		return 0;
	}
	handle_unref(&filesystem->tree, handle);
	if (r == -ESTALE)
		return -EAGAIN;
	return r == -ENOENT ? r : 0;
}

/* The size must count the writes that have been gathered, but only the answer tells whose name it is. */
static int stat_with_writes(fuse_req_t request, int directory_fd, struct finding *finding, int *ret_fd)
{
	struct filesystem *filesystem = filesystem_of(request);
	struct node *unsent = gather_file(&filesystem->cache);
	int r = entry_look_up(request, directory_fd, finding->name, &finding->attributes, ret_fd);
	if (r == 0 && unsent && node_matches(&filesystem->tree, unsent, &finding->attributes)) {
		gather_send_file(&filesystem->cache, unsent);
		r = entry_look_up(request, directory_fd, finding->name, &finding->attributes, NULL);
		descriptor_done(ret_fd);
	}
	node_unref(&filesystem->tree, unsent);
	return r;
}

static int look_up_once(fuse_req_t request, const struct finding *start, int directory_fd,
			struct fuse_entry_param *ret_entry)
{
	struct filesystem *filesystem = filesystem_of(request);
	struct tree *tree = &filesystem->tree;
	struct finding finding = *start;
	finding.bindings = tree->bindings;
	struct handle *handle = NULL;
	AUTO_TURN(turn); /* an open ahead keeps it until its handle is attached */
	successor_take_turn_on(tree, &turn, finding.parent, finding.name, TURN_BY_NAME);
	AUTO_DESCRIPTOR(fd);
	int r = stat_with_writes(request, directory_fd, &finding, &fd);
	turn_end(&turn);
	if (r == 0)
		r = open_ahead(request, directory_fd, &finding, &turn, &handle);
	if (r == -ENOENT)
		return record_missing(filesystem, &finding, ret_entry);
	if (r < 0)
		return r;
	r = entry_record(request, &finding, ret_entry);
	if (r < 0) {
		handle_unref(tree, handle);
		return r;
	}
	entry_prepare_use(request, &finding, node_of(tree, ret_entry->ino), directory_fd, fd);
	if (handle) {
		if (fuse_req_ctx(request)->pid == 0)
			ret_entry->entry_timeout = 0; /* see estale_retry.h */
		handle_attach(tree, handle, node_of(tree, ret_entry->ino));
		retry_keep(request, handle);
	}
	return 0;
}

/* Finding a renamed directory again ends in ESTALE. mkdir(2) and its kin start again after that only if it answers
 * their own request, and not the lookup before. So a name that is missing either way is reported so.
 *
 * Nor does a path walk start again if the lookup was to revalidate a name:
 *
 *   open     passes the directory's old dentry; fuse_dentry_revalidate sends LOOKUP for the name below
 *   daemon   moves the directory's node, and answers ESTALE
 *   open     drops that name alone, looks it up again, and finds it in the renamed directory
 *
 * So a known name gives -EREMCHG, and is repeated. The request that follows on its node gets the ESTALE. */
static int resolve_directory(fuse_req_t request, struct node *parent, const char *name,
			     struct backing_fd *ret_directory)
{
	struct tree *tree = &filesystem_of(request)->tree;
	int r = resolve_node_in_place(tree, request, parent, ret_directory);
	if (r == 0)
		return resolve_credit_group(tree, request, parent, ret_directory->fd);
	if (r != -ENOENT && r != -ESTALE)
		return r;
	if (!parent->file_handle)
		return -ESTALE;
	if (relocate_lacks_name(tree, parent, name))
		return -ENOENT;
	struct node *known = node_child(tree, parent, name);
	bool may_be_revalidation = known != NULL;
	node_unref(tree, known);
	if (may_be_revalidation && relocate_may_mislead(tree, parent))
		return -EREMCHG;
	backing_fd_done(ret_directory);
	return request_resolve(request, parent, ret_directory);
}

/* It is cached for no time, and takes over the reference. */
static int look_up_alias(fuse_req_t request, struct node *node, struct fuse_entry_param *ret_entry)
{
	struct filesystem *filesystem = filesystem_of(request);
	struct tree *tree = &filesystem->tree;
	gather_send_file(&filesystem->cache, node);
	AUTO_BACKING_FD(file);
	struct attributes attributes;
	int r = resolve_node(tree, NULL, node, &file, &attributes);
	if (r < 0) {
		node_unref(tree, node);
		return r;
	}
	*ret_entry = (struct fuse_entry_param){ .ino = node_id(tree, node), .attr = attributes.stat };
	node_present(tree, node, &ret_entry->attr);
	coherent_before_entry(&filesystem->cache, request, node);
	return 0;
}

/* It is cached for no time. */
static int repeat_known_name(struct tree *tree, struct node *parent, const char *name,
			     struct fuse_entry_param *ret_entry)
{
	struct node *node = node_child(tree, parent, name);
	if (!node)
		return -ESTALE;
	*ret_entry = (struct fuse_entry_param){ .ino = node_id(tree, node) };
	node_recall(tree, node, &ret_entry->attr);
	return 0;
}

/* The finding begins before the directory is found, as a refresh may make that one out of date. */
static int look_up_in_directory(fuse_req_t request, struct node *parent, const char *name,
				struct fuse_entry_param *ret_entry, bool *ret_is_stale)
{
	struct filesystem *filesystem = filesystem_of(request);
	struct finding start = entry_begin(filesystem, parent, name);
	AUTO_BACKING_FD(directory);
	int r = resolve_directory(request, parent, name, &directory);
	if (r == -EREMCHG)
		return repeat_known_name(&filesystem->tree, parent, name, ret_entry);
	if (r < 0)
		return r;

	struct walk walk = walk_begin(&filesystem->tree, parent, name);
	start.walk = &walk;
	for (unsigned tries = 0; tries < LOOKUP_TRIES; tries++) {
		r = look_up_once(request, &start, directory.fd, ret_entry);
		if (ret_is_stale && (r == -ESTALE || r == -EIO) && kept_drop(&filesystem->tree, parent)) {
			*ret_is_stale = true;
			break;
		}
		if (r != -EAGAIN && r != -ESTALE)
			break;
		(void)walk_must_repeat(&filesystem->tree, &walk); /* it is repeated for another host's change too */
	}
	walk_end(&filesystem->tree, &walk);
	return r == -EAGAIN ? -ESTALE : r;
}

static int look_up(fuse_req_t request, struct node *parent, const char *name, struct fuse_entry_param *ret_entry)
{
	struct filesystem *filesystem = filesystem_of(request);
	struct node *aliased = parent == filesystem->tree.root ? alias_find(&filesystem->cache, name) : NULL;
	if (aliased)
		return look_up_alias(request, aliased, ret_entry);
	if (entry_is_hidden(filesystem, parent, name))
		return -ENOENT;
	int r = detour_wait(request, parent, name);
	if (r < 0)
		return r;
	bool kept_directory_was_stale = false;
	r = look_up_in_directory(request, parent, name, ret_entry, &kept_directory_was_stale);
	return kept_directory_was_stale ? look_up_in_directory(request, parent, name, ret_entry, NULL) : r;
}

/* The kernel takes any error in revalidating a name for "gone", and detaches that directory for everybody: getcwd(3)
 * fails in it, and the mounts below it are removed. So a caller whom the kernel let pass, but the backing refuses, is
 * told what is known already, to be cached for no time. Its next request meets the refusal. */
static int repeat_known_directory(struct filesystem *filesystem, struct node *parent, const char *name,
				  struct fuse_entry_param *ret_entry)
{
	struct tree *tree = &filesystem->tree;
	struct node *node = node_child(tree, parent, name);
	if (!node || !S_ISDIR(node->type)) {
		node_unref(tree, node);
		return -EACCES;
	}
	kernel_drop_attributes(&filesystem->cache, parent);
	*ret_entry = (struct fuse_entry_param){ .ino = node_id(tree, node) };
	node_recall(tree, node, &ret_entry->attr);
	return 0;
}

static void on_lookup(fuse_req_t request, fuse_ino_t ino, const char *name)
{
	struct node *parent = request_node(request, ino);
	struct fuse_entry_param entry;
	int r = look_up(request, parent, name, &entry);
	if (r == -EACCES && filesystem_of(request)->config->allow_other)
		r = repeat_known_directory(filesystem_of(request), parent, name, &entry);
	if (r < 0)
		reply_status(request, r);
	else
		entry_reply(request, &entry);
}

static void on_forget(fuse_req_t request, fuse_ino_t ino, uint64_t lookups)
{
	node_forget(&filesystem_of(request)->tree, request_node(request, ino), lookups);
	fuse_reply_none(request);
}

void lookup_operations(struct fuse_lowlevel_ops *operations)
{
	operations->lookup = on_lookup;
	operations->forget = on_forget;
}
