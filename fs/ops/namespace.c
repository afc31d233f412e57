/* The requests that make, move and remove names. */
#include "fs/backing/credentials.h"
#include "fs/locks/fence.h"
#include "fs/ops/filesystem.h"
#include "fs/ops/lookup.h"
#include "fs/ops/operations.h"
#include "fs/tree/resolve.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

struct creation {
	mode_t mode; /* with the type; 0 for a hard link */
	dev_t device;
	const char *target;  /* of a symbolic link */
	struct node *source; /* of a hard link */
	int source_fd;
};

static int reach_parent(fuse_req_t request, struct node *parent, const char *name, struct reach *ret_reach)
{
	*ret_reach = (struct reach){ .fd = -1 };
	return entry_is_hidden(filesystem_of(request), parent, name) ? -EPERM : reach_for(request, parent, ret_reach);
}

static int create_once(fuse_req_t request, int directory_fd, const char *name, const struct creation *what)
{
	int r = fence_check_change(filesystem_of(request), request, NULL);
	if (r == 0)
		r = caller_assume(request);
	if (r < 0)
		return r;
	if (what->source)
		r = linkat(AT_FDCWD, descriptor_path(what->source_fd).text, directory_fd, name, AT_SYMLINK_FOLLOW);
	else if (what->target)
		r = symlinkat(what->target, directory_fd, name);
	else if (S_ISDIR(what->mode))
		r = mkdirat(directory_fd, name, caller_creation_mode(request, what->mode));
	else
		r = mknodat(directory_fd, name, caller_creation_mode(request, what->mode), what->device);
	caller_resume();
	return or_errno(r);
}

static int create_and_stat(fuse_req_t request, int directory_fd, struct finding *finding, const struct creation *what)
{
	unsigned tries = 0;
	int r;
	do {
		r = create_once(request, directory_fd, finding->name, what);
		r = entry_explain_refusal(request, directory_fd, finding->name, r, &tries);
	} while (r == -EAGAIN && tries > 0);
	if (r == 0)
		r = caller_assume(request);
	if (r == 0)
		r = recipe_stat(&filesystem_of(request)->recipe, directory_fd, finding->name, &finding->attributes);
	caller_resume();
	return r;
}

static void create(fuse_req_t request, fuse_ino_t parent, const char *name, const struct creation *what)
{
	struct filesystem *filesystem = filesystem_of(request);
	struct finding finding = entry_begin(filesystem, node_of(filesystem, parent), name);
	finding.link_source = what->source;
	finding.bindings = UINT64_MAX; /* nothing can overtake it while the kernel has the directory locked */
	struct reach directory;
	struct fuse_entry_param entry;
	int r = reach_parent(request, finding.parent, name, &directory);
	if (r == 0)
		r = create_and_stat(request, directory.fd, &finding, what);
	reach_end(filesystem, &directory);
	if (r == 0)
		r = entry_record(filesystem, &finding, -1, &entry);
	if (r == 0 && what->source && entry.ino != node_id(filesystem, what->source))
		coherence_drop_attributes(filesystem, what->source);
	if (r < 0)
		reply_status(request, r);
	else
		entry_reply(request, &entry);
}

static void on_mknod(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode, dev_t device)
{
	create(request, parent, name, &(struct creation){ .mode = mode, .device = device });
}

static void on_mkdir(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode)
{
	create(request, parent, name, &(struct creation){ .mode = S_IFDIR | mode });
}

static void on_symlink(fuse_req_t request, const char *target, fuse_ino_t parent, const char *name)
{
	create(request, parent, name, &(struct creation){ .target = target });
}

static void on_link(fuse_req_t request, fuse_ino_t ino, fuse_ino_t parent, const char *name)
{
	struct filesystem *filesystem = filesystem_of(request);
	struct node *node = node_of(filesystem, ino);
	struct reach source;
	int r = reach_for(request, node, &source);
	if (r < 0)
		reply_status(request, r);
	else
		create(request, parent, name, &(struct creation){ .source = node, .source_fd = source.fd });
	reach_end(filesystem, &source);
}

/* Returns whether removing the name will delete its file. A remote backing hides a file that is still open instead,
 * so the close that the application has already made gets time to arrive. */
static bool prepare_removal(struct filesystem *filesystem, struct node *parent, const char *name)
{
	struct node *node = node_child(filesystem, parent, name);
	if (!node)
		return false;
	if (filesystem->recipe.remote && S_ISREG(node->type))
		handles_await_closing(filesystem, node);
	struct stat known;
	node_recall(filesystem, node, &known);
	struct handle *handle = handle_latest(filesystem, node);
	bool deletes = S_ISDIR(node->type) || (!handle && known.st_nlink <= 1);
	handle_unref(filesystem, handle);
	node_unref(filesystem, node);
	return deletes;
}

static void remove_name(fuse_req_t request, fuse_ino_t ino, const char *name, int flags)
{
	struct filesystem *filesystem = filesystem_of(request);
	struct node *parent = node_of(filesystem, ino);
	struct reach directory;
	int r = reach_parent(request, parent, name, &directory);
	bool deletes = r == 0 && prepare_removal(filesystem, parent, name);
	if (r == 0)
		r = fence_check_change(filesystem, request, NULL);
	if (r == 0)
		r = caller_assume(request);
	if (r == 0)
		r = or_errno(unlinkat(directory.fd, name, flags));
	caller_resume();
	reach_end(filesystem, &directory);
	if (r == 0)
		node_unlink(filesystem, parent, name, deletes);
	reply_status(request, r);
}

static void on_unlink(fuse_req_t request, fuse_ino_t parent, const char *name)
{
	remove_name(request, parent, name, 0);
}

static void on_rmdir(fuse_req_t request, fuse_ino_t parent, const char *name)
{
	remove_name(request, parent, name, AT_REMOVEDIR);
}

struct move {
	fuse_req_t request;
	struct end {
		struct node *parent;
		const char *name;
		struct reach directory;
		char *path; /* with path keys, where the locks are taken to be */
	} from, to;
	unsigned flags;
	bool deletes, again;
};

/* Returns -EAGAIN if a directory above has been renamed since. */
static int check_path(struct filesystem *filesystem, const struct end *end)
{
	if (!end->path)
		return 0;
	char *path = node_child_volume_path(filesystem, end->parent, end->name);
	int r = !path ? -ENOMEM : strcmp(path, end->path) == 0 ? 0 : -EAGAIN;
	free(path);
	return r;
}

/* A rename may have queued for long. The fence must not wait here, where it would hold up lookups and closes. */
static int check_move(struct filesystem *filesystem, struct move *move)
{
	int r = check_path(filesystem, &move->from);
	if (r == 0)
		r = check_path(filesystem, &move->to);
	if (r == 0)
		r = fence_peek_change(filesystem, move->request);
	if (r == 0 && move->from.path && !lock_client_rename_is_guarded(filesystem->locks.client))
		r = -ENOLCK;
	move->again = r == -EAGAIN;
	return r;
}

static int perform_move(void *context)
{
	struct move *move = context;
	struct filesystem *filesystem = filesystem_of(move->request);
	const struct end *from = &move->from, *to = &move->to;
	pthread_rwlock_wrlock(&filesystem->nodes.renaming);
	int r = check_move(filesystem, move);
	if (r == 0)
		r = caller_assume(move->request);
	if (r == 0)
		r = or_errno(renameat2(from->directory.fd, from->name, to->directory.fd, to->name, move->flags));
	caller_resume();
	if (r == 0 && move->deletes)
		node_unlink(filesystem, to->parent, to->name, true);
	if (r == 0)
		node_rename(filesystem, from->parent, from->name, to->parent, to->name, move->flags & RENAME_EXCHANGE);
	pthread_rwlock_unlock(&filesystem->nodes.renaming);
	return r;
}

static bool is_directory(struct filesystem *filesystem, const struct end *end)
{
	struct node *node = node_child(filesystem, end->parent, end->name);
	bool directory = node && S_ISDIR(node->type);
	node_unref(filesystem, node);
	return directory;
}

static int move_with_path_keys(struct filesystem *filesystem, struct move *move)
{
	move->from.path = node_child_volume_path(filesystem, move->from.parent, move->from.name);
	move->to.path = node_child_volume_path(filesystem, move->to.parent, move->to.name);
	struct key_rename rename = {
		.from = move->from.path,
		.to = move->to.path,
		.directory = is_directory(filesystem, &move->from) || is_directory(filesystem, &move->to),
		.exchange = move->flags & RENAME_EXCHANGE,
		.perform = perform_move,
		.context = move,
	};
	int r = rename.from && rename.to ? locks_rename(filesystem, &rename) : -ENOMEM;
	free(move->from.path);
	free(move->to.path);
	move->from.path = move->to.path = NULL;
	return r;
}

static int move_name(struct filesystem *filesystem, struct move *move)
{
	bool exchange = move->flags & RENAME_EXCHANGE;
	int r = promise_moved_name(filesystem, move->to.parent, move->to.name);
	if (r == 0 && exchange)
		r = promise_moved_name(filesystem, move->from.parent, move->from.name);
	if (r < 0)
		return r;
	move->deletes = !exchange && prepare_removal(filesystem, move->to.parent, move->to.name);
	do {
		move->again = false;
		r = fence_check_change(filesystem, move->request, NULL);
		if (r == 0)
			r = filesystem->config->keys == KEYS_PATH ? move_with_path_keys(filesystem, move)
								  : perform_move(move);
	} while (move->again);
	return r;
}

static void on_rename(fuse_req_t request, fuse_ino_t from_parent, const char *from, fuse_ino_t to_parent,
		      const char *to, unsigned flags)
{
	struct filesystem *filesystem = filesystem_of(request);
	struct move move = {
		.request = request,
		.from = { .parent = node_of(filesystem, from_parent), .name = from },
		.to = { .parent = node_of(filesystem, to_parent), .name = to },
		.flags = flags,
	};
	int r = reach_parent(request, move.from.parent, from, &move.from.directory);
	if (r == 0)
		r = reach_parent(request, move.to.parent, to, &move.to.directory);
	if (r == 0)
		r = move_name(filesystem, &move);
	reach_end(filesystem, &move.from.directory);
	reach_end(filesystem, &move.to.directory);
	reply_status(request, r);
}

void naming_operations(struct fuse_lowlevel_ops *operations)
{
	operations->mknod = on_mknod;
	operations->mkdir = on_mkdir;
	operations->symlink = on_symlink;
	operations->link = on_link;
	operations->unlink = on_unlink;
	operations->rmdir = on_rmdir;
	operations->rename = on_rename;
}
