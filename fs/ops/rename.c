/* The request that moves a name. */
#include "core/fold.h"
#include "fs/backing/attributes.h"
#include "fs/backing/credentials.h"
#include "fs/cache/dentries.h"
#include "fs/cache/notices.h"
#include "fs/ops/change.h"
#include "fs/ops/dirsync.h"
#include "fs/ops/entry.h"
#include "fs/ops/namespace.h"
#include "fs/ops/operations.h"
#include "fs/tree/successor.h"
#include "fs/tree/walk.h"

#include <stdio.h>

struct move {
	fuse_req_t request;
	struct tree_rename names;
	int from_fd, to_fd; /* the directories */
	unsigned flags;
	bool unlinks;	   /* it replaces the last name of a file */
	bool cannot_guard; /* an added RENAME_NOREPLACE has failed; see borrow_to_move */

	/* These belong to one attempt. */
	struct fence_caller caller;
	char *from_path, *to_path; /* with path keys, where the locks are taken to be */
	bool again;
};

/* Returns -EAGAIN if a directory above has been renamed since. */
static int check_path(struct tree *tree, const struct rename_end *end, const char *expected)
{
	char *path = node_child_volume_path(tree, end->parent, end->name);
	if (!path)
		return -ENOMEM;
	bool is_same = strcmp(path, expected) == 0;
	free(path);
	return is_same ? 0 : -EAGAIN;
}

static int check_paths(struct tree *tree, const struct move *move)
{
	int r = check_path(tree, &move->names.from, move->from_path);
	if (r < 0)
		return r;
	return check_path(tree, &move->names.to, move->to_path);
}

/* It may have queued for long, so the fence is asked again. That must not wait here, where it would hold up every use
 * of the two names. Returns -EAGAIN for another attempt. */
static int begin_move(struct move *move, const struct key_move *keys)
{
	int r = keys ? check_paths(&filesystem_of(move->request)->tree, move) : 0;
	if (r < 0)
		return r;
	r = change_begin_now(move->request, &move->caller);
	if (r < 0)
		return r;
	if (keys && !locks_rename_is_guarded(keys)) {
		change_end(move->request);
		return -ENOLCK;
	}
	return 0;
}

static bool may_be_sticky(int directory_fd)
{
	struct attributes directory;
	int r = attributes_read(directory_fd, "", AT_STATX_FORCE_SYNC, false, &directory);
	return r < 0 || (directory.stat.st_mode & S_ISVTX);
}

/* One call uses a loan on both directories, and on a directory that moves, whose ".." it rewrites. A target that is
 * missing now may be anybody's by the time of the call. Returns the flags that keep the loan from replacing it, or
 * -errno. */
static int borrow_to_move(const struct move *move)
{
	const char *from = move->names.from.name, *to = move->names.to.name;
	bool for_directories = caller_may_borrow_for(move->from_fd, "") && caller_may_borrow_for(move->to_fd, "");
	if (for_directories)
		caller_borrow(LOAN_SEARCH);
	bool for_source = caller_may_borrow_for(move->from_fd, from);
	bool for_target = caller_may_borrow_for(move->to_fd, to);
	bool may_create = !for_target && !(move->flags & RENAME_EXCHANGE);
	bool lacks_target = may_create && caller_may_borrow_if_missing(move->to_fd, to);
	int r = caller_repay();
	if (r < 0)
		return r;

	bool for_names = for_source && (for_target || lacks_target);
	if (for_directories)
		caller_borrow(for_names ? LOAN_MODES : LOAN_READ_ONLY);
	if (!for_names)
		return 0;
	bool needs_guard = lacks_target && may_be_sticky(move->to_fd);
	if (needs_guard && move->cannot_guard)
		return 0;
	caller_borrow(LOAN_OWNER); /* for a sticky directory */
	return needs_guard ? RENAME_NOREPLACE : 0;
}

/* Sets `again` if it failed only because of a flag that the caller did not give. */
static int move_on_backing(struct move *move)
{
	const struct rename_end *from = &move->names.from, *to = &move->names.to;
	int guard = borrow_to_move(move);
	if (guard < 0)
		return guard;
	unsigned flags = move->flags | (unsigned)guard;
	int r = or_errno(renameat2(move->from_fd, from->name, move->to_fd, to->name, flags));
	move->again = flags != move->flags && (r == -EEXIST || r == -EINVAL);
	if (move->again)
		move->cannot_guard = true;
	return r;
}

/* With path keys, once the tree has followed: whatever is now at `end` was at `origin`. */
static void note_move(struct filesystem *filesystem, const struct rename_end *origin, const struct rename_end *end)
{
	struct node *node = node_child(&filesystem->tree, end->parent, end->name);
	if (node)
		notices_distrust(&filesystem->cache, node);
	locks_note_lost_name(filesystem->locks, origin->parent, origin->name, !node || S_ISDIR(node->type));
	node_unref(&filesystem->tree, node);
}

static void note_moves(const struct move *move, bool had_target)
{
	struct filesystem *filesystem = filesystem_of(move->request);
	const struct rename_end *from = &move->names.from, *to = &move->names.to;
	note_move(filesystem, from, to);
	if (move->flags & RENAME_EXCHANGE)
		note_move(filesystem, to, from);
	else if (had_target)
		locks_note_lost_name(filesystem->locks, to->parent, to->name, false);
}

static int move_on_backing_and_in_tree(struct move *move, const struct key_move *keys)
{
	struct tree *tree = &filesystem_of(move->request)->tree;
	const struct rename_end *from = &move->names.from, *to = &move->names.to;
	int r = begin_move(move, keys);
	move->again = r == -EAGAIN;
	if (r < 0)
		return r;
	r = move_on_backing(move);
	change_end(move->request);
	if (r < 0)
		return r;
	struct node *target = node_child(tree, to->parent, to->name);
	if (move->unlinks)
		node_unlink(tree, to->parent, to->name, true);
	node_rename(tree, from->parent, from->name, to->parent, to->name, move->flags & RENAME_EXCHANGE);
	if (keys)
		note_moves(move, target || successor_name_was_lost(tree, to->parent, to->name));
	node_unref(tree, target);
	return 0;
}

/* `keys` is NULL with inode keys. */
static int perform(void *context, const struct key_move *keys)
{
	struct move *move = context;
	struct tree *tree = &filesystem_of(move->request)->tree;
	tree_rename_begin(tree, &move->names);
	int r = move_on_backing_and_in_tree(move, keys);
	tree_rename_end(tree, &move->names);
	return r;
}

static bool is_directory(struct tree *tree, const struct rename_end *end)
{
	struct node *node = node_child(tree, end->parent, end->name);
	bool directory = node && S_ISDIR(node->type);
	node_unref(tree, node);
	return directory;
}

static int move_with_path_keys(struct filesystem *filesystem, struct move *move)
{
	struct tree *tree = &filesystem->tree;
	const struct rename_end *from = &move->names.from, *to = &move->names.to;
	move->from_path = node_child_volume_path(tree, from->parent, from->name);
	move->to_path = node_child_volume_path(tree, to->parent, to->name);
	struct path_rename rename = {
		.from = move->from_path,
		.to = move->to_path,
		.directory = is_directory(tree, from) || is_directory(tree, to),
		.exchange = move->flags & RENAME_EXCHANGE,
		.perform = perform,
		.context = move,
	};
	int r = rename.from && rename.to ? locks_rename(filesystem->locks, &rename) : -ENOMEM;
	free(move->from_path);
	free(move->to_path);
	return r;
}

static int note_moved_names(struct cache *cache, const struct move *move)
{
	int r = dentries_note_moved_name(cache, move->names.to.parent, move->names.to.name);
	if (r < 0 || !(move->flags & RENAME_EXCHANGE))
		return r;
	return dentries_note_moved_name(cache, move->names.from.parent, move->names.from.name);
}

/* All that may wait for the fence, or read /proc, comes before the rename has the names to itself. */
static int attempt_move(struct filesystem *filesystem, struct move *move)
{
	move->again = false;
	int r = change_prepare(move->request);
	if (r < 0)
		return r;
	fence_identify(filesystem->locks, move->request, &move->caller);
	r = note_moved_names(&filesystem->cache, move);
	if (r < 0)
		return r;
	if (filesystem->config->keys == KEYS_PATH)
		return move_with_path_keys(filesystem, move);
	return perform(move, NULL);
}

/* Each spelling of a directory has a node of its own, so only whole paths can be compared. Returns 0 or -ENOMEM. */
static int find_if_respelled(struct filesystem *filesystem, const struct tree_rename *names, bool *ret_is_respelled)
{
	*ret_is_respelled = false;
	if (!config_has_spellings(filesystem->config) || !fold_texts_are_alike(names->from.name, names->to.name))
		return 0;
	char *from = node_child_volume_path(&filesystem->tree, names->from.parent, names->from.name);
	char *to = node_child_volume_path(&filesystem->tree, names->to.parent, names->to.name);
	int r = from && to ? 0 : -ENOMEM;
	*ret_is_respelled = r == 0 && fold_texts_are_alike(from, to);
	free(from);
	free(to);
	return r;
}

static bool is_open_file(struct tree *tree, const struct rename_end *end)
{
	struct node *node = node_child(tree, end->parent, end->name);
	bool is_open = node && S_ISREG(node->type) && node_is_open(tree, node);
	node_unref(tree, node);
	return is_open;
}

/* Returns 0 or -errno. */
static int prepare_target(struct filesystem *filesystem, struct move *move)
{
	const struct rename_end *to = &move->names.to;
	bool is_respelled;
	int r = find_if_respelled(filesystem, &move->names, &is_respelled);
	if (r < 0)
		return r;
	if (!(move->flags & RENAME_EXCHANGE))
		move->unlinks = namespace_prepare_removal(filesystem, to->parent, to->name) && !is_respelled;

	/* sshfs moves an open target aside, and removes it at its last close. If only the case changes, that is the
	 * very file that is being renamed. */
	bool would_replace_itself = is_respelled && !filesystem->policy.has_identity;
	return would_replace_itself && is_open_file(&filesystem->tree, to) ? -EBUSY : 0;
}

static int move_name(struct move *move)
{
	struct filesystem *filesystem = filesystem_of(move->request);
	const struct rename_end *from = &move->names.from, *to = &move->names.to;
	int r = detour_offer(move->request, from->parent);
	if (r < 0)
		return r;
	AUTO_BACKING_FD(from_directory);
	r = entry_resolve_parent(move->request, from->parent, from->name, &from_directory);
	if (r < 0)
		return r;
	AUTO_BACKING_FD(to_directory);
	r = entry_resolve_parent(move->request, to->parent, to->name, &to_directory);
	if (r < 0)
		return r;
	move->from_fd = from_directory.fd;
	move->to_fd = to_directory.fd;
	r = prepare_target(filesystem, move);
	if (r < 0)
		return r;
	do
		r = attempt_move(filesystem, move);
	while (move->again);
	if (r < 0)
		return r;
	r = dirsync_after_change(move->request, move->to_fd);
	if (r < 0 || from->parent == to->parent)
		return r;
	return dirsync_after_change(move->request, move->from_fd);
}

static void on_rename(fuse_req_t request, fuse_ino_t from_parent, const char *from, fuse_ino_t to_parent,
		      const char *to, unsigned flags)
{
	struct move move = {
		.request = request,
		.names.from = { request_node(request, from_parent), from },
		.names.to = { request_node(request, to_parent), to },
		.flags = flags,
	};
	reply_status(request, move_name(&move));
}

void rename_operations(struct fuse_lowlevel_ops *operations)
{
	operations->rename = on_rename;
}
