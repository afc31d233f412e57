#include "fs/cache/own_mount.h"

#include "fs/backing/descriptor.h"
#include "fs/cache/alias.h"
#include "fs/cache/coherent.h"
#include "fs/cache/kernel.h"
#include "fs/cache/open_files.h"
#include "support/log.h"
#include "support/syscall.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/sysmacros.h>
#include <unistd.h>

static int check_inode(struct cache *cache, struct node *node, int fd)
{
	struct statx shown;
	if (statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_INO, &shown) < 0)
		return -errno;
	struct stat known;
	node_recall(cache->setup.tree, node, &known);
	bool is_in_this_mount = makedev(shown.stx_dev_major, shown.stx_dev_minor) == cache->kernel.device;
	return is_in_this_mount && shown.stx_ino == known.st_ino ? 0 : -ESTALE;
}

/* `relative` is from the mount point. No symbolic link is followed: a user may have swapped a directory for one to a
 * place that hangs. */
static int open_relative(struct cache *cache, struct node *node, const char *relative)
{
	char *path;
	if (asprintf(&path, "%s/%s", cache->setup.config->mountpoint, relative) < 0)
		return -ENOMEM;
	int fd = descriptor_open(NULL, AT_FDCWD, path, O_PATH | O_CLOEXEC, 0);
	free(path);
	if (fd < 0)
		return fd;
	int r = check_inode(cache, node, fd);
	if (r == 0)
		return fd;
	close(fd);
	return r;
}

static int open_by_name(struct cache *cache, struct node *node)
{
	char *relative;
	int r = node_backing_path(cache->setup.tree, node, &relative);
	if (r < 0)
		return r;
	r = open_relative(cache, node, relative);
	free(relative);
	return r;
}

static int open_by_alias(struct cache *cache, struct node *node)
{
	struct alias alias;
	alias_add(cache, &alias, node);
	int r = open_relative(cache, node, alias.name);
	alias_remove(cache, &alias);
	return r;
}

static bool mountpoint_leads_here(const struct cache *cache)
{
	struct statx root;
	if (statx(AT_FDCWD, cache->setup.config->mountpoint, AT_STATX_DONT_SYNC | AT_NO_AUTOMOUNT, 0, &root) < 0)
		return false;
	return makedev(root.stx_dev_major, root.stx_dev_minor) == cache->kernel.device;
}

struct borrowing {
	struct cache *cache;
	struct node *node;
	uint64_t inode;
	int fd;
};

/* The process may have put another file in that descriptor by now. */
static bool borrow(void *context, const struct open_file *file)
{
	struct borrowing *borrowing = context;
	if (file->inode != borrowing->inode)
		return false;
	borrowing->fd = open(file->link, O_PATH | O_CLOEXEC);
	if (borrowing->fd >= 0 && check_inode(borrowing->cache, borrowing->node, borrowing->fd) < 0)
		descriptor_done(&borrowing->fd);
	return borrowing->fd >= 0;
}

/* A container's bind mount outlives a plain umount(8) of the mount point, and its programs go on. Then the only way to
 * a file is through a process that has it open. */
static int open_through_a_user(struct cache *cache, struct node *node)
{
	static atomic_bool has_warned;
	struct stat known;
	node_recall(cache->setup.tree, node, &known);
	struct borrowing borrowing = { .cache = cache, .node = node, .inode = known.st_ino, .fd = -1 };
	int r = open_files_search(cache->kernel.device, borrow, &borrowing);
	if (r > 0)
		return borrowing.fd;
	if ((r < 0 || open_files_may_be_hidden()) && !atomic_exchange(&has_warned, true))
		log_warning("%s no longer leads to this mount, and latchfs cannot see all programs that still use it; "
			    "they may see old sizes of files that other hosts change, so restart them",
			    cache->setup.config->mountpoint);
	return -ENOENT;
}

bool own_mount_is_out_of_reach(int result)
{
	switch (-result) {
	case ENOENT:
	case ESTALE:
	case ENOTDIR:
	case EACCES:
	case ELOOP:
	case ENAMETOOLONG:
		return true;
	default:
		return false;
	}
}

/* Returns -ENOENT if there is none. */
static int copy_kept(struct cache *cache, struct node *node)
{
	pthread_mutex_lock(&cache->aliases.mutex);
	int kept = coherence_of(node)->own_fd_plus_1 - 1;
	int fd = kept < 0 ? -ENOENT : or_errno(fcntl(kept, F_DUPFD_CLOEXEC, 0));
	pthread_mutex_unlock(&cache->aliases.mutex);
	return fd;
}

static void replace_kept(struct cache *cache, struct node *node, int fd)
{
	pthread_mutex_lock(&cache->aliases.mutex);
	int old = coherence_of(node)->own_fd_plus_1 - 1;
	coherence_of(node)->own_fd_plus_1 = fd + 1;
	pthread_mutex_unlock(&cache->aliases.mutex);
	descriptor_done(&old);
}

/* If it fails, whoever needs the descriptor tries again and meets the error. */
void own_mount_keep(struct cache *cache, struct node *node)
{
	if (kernel_enter(cache) < 0)
		return;
	int fd = own_mount_open(cache, node);
	kernel_leave(cache);
	if (fd >= 0)
		replace_kept(cache, node, fd);
}

void own_mount_let_go(struct cache *cache, struct node *node)
{
	replace_kept(cache, node, -1);
}

/* The name comes first, as the kernel has that dentry. An alias's first lookup must wait for the root directory. */
int own_mount_open(struct cache *cache, struct node *node)
{
	cache->setup.expect_wait(cache->setup.context);
	int fd = copy_kept(cache, node);
	if (fd == -ENOENT)
		fd = open_by_name(cache, node);
	if (own_mount_is_out_of_reach(fd))
		fd = open_by_alias(cache, node);
	if (own_mount_is_out_of_reach(fd) && !mountpoint_leads_here(cache))
		fd = open_through_a_user(cache, node);
	return fd;
}

off_t own_mount_cached_size(int fd)
{
	struct statx cached;
	if (statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_SIZE, &cached) < 0)
		return -errno;
	return (off_t)cached.stx_size;
}

bool own_mount_is_caller(fuse_req_t request)
{
	pid_t thread = fuse_req_ctx(request)->pid;
	return thread > 0 && tgkill(getpid(), thread, 0) == 0;
}
