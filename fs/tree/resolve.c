#include "fs/tree/resolve.h"

#include "fs/backing/credentials.h"
#include "fs/ops/filesystem.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { PATH_ONLY = O_PATH | O_CLOEXEC };

static int open_once(int fd, const char *path, int flags, mode_t mode)
{
	if (!*path)
		return or_errno(open(descriptor_path(fd).text, flags));
	struct open_how how = { .flags = (unsigned)flags | O_NOFOLLOW, .mode = mode, .resolve = RESOLVE_NO_SYMLINKS };
	return or_errno(syscall(SYS_openat2, fd, path, &how, sizeof how));
}

/* EWOULDBLOCK means that a file server on this host has a lease to give up first. */
static int open_below(int fd, const char *path, int flags, mode_t mode)
{
	int r = open_once(fd, path, flags, mode);
	return r == -EWOULDBLOCK ? open_once(fd, path, flags & ~O_NONBLOCK, mode) : r;
}

int reach_open_at(fuse_req_t request, int fd, const char *name, int flags, mode_t mode)
{
	int r = caller_assume(request);
	if (r == 0)
		r = open_below(fd, name, flags, mode);
	caller_resume();
	return r;
}

/* A tree can be deeper than the longest path that one call takes. */
static int open_path(int root, char *path, int flags)
{
	int fd = root;
	for (bool last = false; fd >= 0 && !last;) {
		char *cut = strnlen(path, PATH_MAX) == PATH_MAX ? memrchr(path, '/', PATH_MAX) : NULL;
		last = !cut;
		if (cut)
			*cut = '\0';
		int next = open_below(fd, path, last ? flags : PATH_ONLY | O_DIRECTORY, 0);
		if (fd != root)
			close(fd);
		fd = next;
		path = cut ? cut + 1 : path;
	}
	return fd;
}

static bool was_replaced(struct filesystem *filesystem, struct node *node, const struct attributes *attributes)
{
	struct stat known;
	node_recall(filesystem, node, &known);
	struct handle *handle = attributes_differ(&known, &attributes->stat) ? handle_latest(filesystem, node) : NULL;
	bool replaced = handle && recipe_was_replaced(&filesystem->recipe, handle->fd, &attributes->stat);
	handle_unref(filesystem, handle);
	return replaced;
}

bool reach_confirm(struct filesystem *filesystem, struct node *node, const struct attributes *attributes)
{
	if (!filesystem->recipe.remote || !S_ISREG(node->type) || !was_replaced(filesystem, node, attributes))
		return true;
	node_retire(filesystem, node);
	coherence_note_retired(filesystem, node);
	return false;
}

/* A directory on a backing without identity has nothing to be checked against. */
static int verify(struct filesystem *filesystem, struct node *node, int fd, struct attributes *ret_attributes)
{
	struct attributes unwanted;
	if (!ret_attributes && S_ISDIR(node->type) && !filesystem->recipe.has_identity)
		return 0;
	struct attributes *attributes = ret_attributes ? ret_attributes : &unwanted;
	int r = ret_attributes ? recipe_stat(&filesystem->recipe, fd, "", attributes)
			       : recipe_identify(&filesystem->recipe, fd, attributes);
	if (r < 0)
		return r;
	bool same = node_matches(filesystem, node, attributes) &&
		    (!ret_attributes || reach_confirm(filesystem, node, attributes));
	return same ? 0 : -ESTALE;
}

static int open_latest_name(struct filesystem *filesystem, fuse_req_t request, struct node *node, int flags,
			    struct attributes *ret_attributes)
{
	char *path;
	if (node_backing_path(filesystem, node, &path) < 0)
		return node_has_name(filesystem, node) ? -ENOMEM : -ENOENT;
	int fd = caller_assume(request);
	if (fd == 0)
		fd = open_path(filesystem->config->backing_fd, path, flags | (S_ISDIR(node->type) ? O_DIRECTORY : 0));
	caller_resume();
	free(path);
	if (fd == -ELOOP || fd == -ENOTDIR || fd == -EISDIR || fd == -ENXIO)
		return -ESTALE;
	int r = fd < 0 ? 0 : verify(filesystem, node, fd, ret_attributes);
	if (r < 0)
		close(fd);
	return r < 0 ? r : fd;
}

/* The kernel may have come by the name that failed, so only a descriptor that opens nothing may use another. */
static int open_by_name(struct filesystem *filesystem, fuse_req_t request, struct node *node, int flags,
			struct attributes *ret_attributes)
{
	int fd;
	pthread_rwlock_rdlock(&filesystem->nodes.renaming);
	do
		fd = open_latest_name(filesystem, request, node, flags, ret_attributes);
	while ((fd == -ENOENT || fd == -ESTALE) && node_try_next_name(filesystem, node) && (flags & O_PATH));
	if (fd == -ENOENT && !filesystem->recipe.has_identity && !S_ISDIR(node->type))
		node_retire(filesystem, node); /* or the next file of that name would pass for it */
	pthread_rwlock_unlock(&filesystem->nodes.renaming);
	return fd;
}

/* If the kernel has been checking an old mode or owner of this directory, it is told to ask again. */
static int check_access_is_current(struct filesystem *filesystem, struct node *directory)
{
	struct attributes now;
	struct stat known;
	int fd = open_by_name(filesystem, NULL, directory, PATH_ONLY, &now);
	if (fd < 0)
		return fd;
	close(fd);
	node_recall(filesystem, directory, &known);
	if (known.st_mode == now.stat.st_mode && known.st_uid == now.stat.st_uid && known.st_gid == now.stat.st_gid)
		return 0;
	node_present(filesystem, directory, &now.stat);
	coherence_drop_attributes(filesystem, directory);
	return -ESTALE;
}

static int check_ancestors(struct filesystem *filesystem, struct node *node)
{
	int r = 0;
	for (struct node *directory = node_parent(filesystem, node), *above; directory; directory = above) {
		r = check_access_is_current(filesystem, directory);
		above = r == 0 ? node_parent(filesystem, directory) : NULL;
		node_unref(filesystem, directory);
	}
	return r;
}

/* A working directory or a descriptor can lie below a directory that its user may not search. The kernel has checked
 * the way that the caller really came by, so the daemon finds the file, and the caller opens it. */
static int open_past_ancestors(struct filesystem *filesystem, fuse_req_t request, struct node *node, int flags,
			       struct attributes *ret_attributes)
{
	int r = check_ancestors(filesystem, node);
	int found = r < 0 ? r : open_by_name(filesystem, NULL, node, PATH_ONLY, ret_attributes);
	if (found < 0 || (flags & O_PATH))
		return found;
	int fd = reach_open_at(request, found, "", flags, 0);
	close(found);
	return fd;
}

int reach_open(struct filesystem *filesystem, fuse_req_t request, struct node *node, int flags,
	       struct attributes *ret_attributes)
{
	int fd = open_by_name(filesystem, request, node, flags, ret_attributes);
	if (fd == -EACCES && caller_is_foreign(request) && filesystem->recipe.has_identity)
		return open_past_ancestors(filesystem, request, node, flags, ret_attributes);
	return fd;
}

/* The backing may know an open file's attributes only by its name, or no longer at all. */
static int stat_open_file(struct filesystem *filesystem, struct handle *handle, struct attributes *ret_attributes)
{
	const struct recipe *recipe = &filesystem->recipe;
	int r = recipe->has_identity ? recipe_stat(recipe, handle->fd, "", ret_attributes) : -ESTALE;
	if (r != -ESTALE && r != -ENOENT)
		return r;
	node_recall(filesystem, handle->node, &ret_attributes->stat);
	ret_attributes->stat.st_nlink = 0;
	r = recipe->has_identity ? 0 : recipe_size(recipe, handle->fd, &ret_attributes->stat.st_size);
	return r == -ESTALE || r == -ENOENT ? 0 : r;
}

/* Another user's open file would spare the caller the backing's check of the path. */
static bool prefers_handle(struct filesystem *filesystem, fuse_req_t request, const struct handle *handle)
{
	return handle && filesystem->recipe.has_identity &&
	       (!caller_is_foreign(request) || fuse_req_ctx(request)->uid == handle->uid);
}

int reach_node(struct filesystem *filesystem, fuse_req_t request, struct node *node, struct reach *ret_reach,
	       struct attributes *ret_attributes)
{
	*ret_reach = (struct reach){ .fd = filesystem->config->backing_fd };
	if (node == filesystem->nodes.root)
		return ret_attributes ? recipe_stat(&filesystem->recipe, ret_reach->fd, "", ret_attributes) : 0;
	struct handle *handle = handle_latest(filesystem, node);
	if (!prefers_handle(filesystem, request, handle)) {
		int fd = reach_open(filesystem, request, node, PATH_ONLY, ret_attributes);
		bool lost = fd == -ENOENT || fd == -ESTALE || (fd == -EACCES && !filesystem->recipe.has_identity);
		if (!handle || !lost) {
			handle_unref(filesystem, handle);
			*ret_reach = (struct reach){ .fd = fd, .owned = fd >= 0 };
			return fd < 0 ? fd : 0;
		}
	}
	*ret_reach = (struct reach){ .fd = handle->fd, .handle = handle };
	return ret_attributes ? stat_open_file(filesystem, handle, ret_attributes) : 0;
}

int reach_for(fuse_req_t request, struct node *node, struct reach *ret_reach)
{
	int r = reach_node(filesystem_of(request), request, node, ret_reach, NULL);
	return r == -ENOENT ? -ESTALE : r;
}

void reach_end(struct filesystem *filesystem, struct reach *reach)
{
	if (reach->owned)
		close(reach->fd);
	handle_unref(filesystem, reach->handle);
	*reach = (struct reach){ .fd = -1 };
}
