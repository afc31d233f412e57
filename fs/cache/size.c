#include "fs/cache/size.h"

#include "fs/backing/descriptor.h"
#include "fs/cache/alias.h"
#include "fs/cache/gather.h"
#include "fs/cache/kernel.h"
#include "fs/tree/successor.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { SIZE_TRIES = 16, RESIZE_MS = 5000 };

/* The kernel shows a stat the reply to its GETATTR, but does not always keep it:
 *
 *   stat     notes the inode's attr_version, and sends GETATTR
 *   other    writes or invalidates, which raises attr_version
 *   stat     gets the reply, and leaves i_size alone
 *
 * So what it has cached is read back. Returns 0 or -errno. */
static int stat_until_cached(int fd, struct statx *ret_cached)
{
	for (int tries = 0; tries < SIZE_TRIES; tries++) {
		struct statx fresh;
		if (statx(fd, "", AT_EMPTY_PATH | AT_STATX_FORCE_SYNC, STATX_SIZE, &fresh) < 0)
			return -errno;
		if (statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_SIZE | STATX_INO, ret_cached) < 0)
			return -errno;
		if (fresh.stx_size == ret_cached->stx_size)
			return 0;
	}
	return -EAGAIN;
}

/* No symbolic link is followed: a user may have swapped a directory for one to a place that hangs. */
static int stat_through_mount(struct cache *cache, const char *path, struct statx *ret_cached)
{
	int r = kernel_enter(cache);
	if (r < 0)
		return r;
	cache->setup.expect_wait(cache->setup.context);
	int fd = descriptor_open(NULL, AT_FDCWD, path, O_PATH | O_CLOEXEC, 0);
	r = fd < 0 ? fd : stat_until_cached(fd, ret_cached);
	if (fd >= 0)
		close(fd);
	kernel_leave(cache);
	return r;
}

/* `relative` is from the mount point. */
static int renew_through(struct cache *cache, struct node *node, const char *relative)
{
	char *path;
	if (asprintf(&path, "%s/%s", cache->setup.config->mountpoint, relative) < 0)
		return -ENOMEM;
	struct statx shown = { 0 };
	int r = stat_through_mount(cache, path, &shown);
	free(path);
	if (r < 0)
		return r;
	struct stat known;
	node_recall(cache->setup.tree, node, &known);
	if (shown.stx_ino != known.st_ino)
		return -ESTALE;
	node->kernel_size = (off_t)shown.stx_size;
	return 0;
}

static int renew_by_name(struct cache *cache, struct node *node)
{
	char *relative;
	int r = node_backing_path(cache->setup.tree, node, &relative);
	if (r < 0)
		return r;
	r = renew_through(cache, node, relative);
	free(relative);
	return r;
}

static int renew_by_alias(struct cache *cache, struct node *node)
{
	struct alias alias;
	alias_add(cache, &alias, node);
	int r = renew_through(cache, node, alias.name);
	alias_remove(cache, &alias);
	return r;
}

bool size_is_checked(struct cache *cache, struct node *node)
{
	return cached_node_of(node)->sized == cache->generation;
}

/* Whether the error says that the file's name does not lead to it. */
static bool is_out_of_reach(int result)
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

/* The name comes first, as the kernel has that dentry. An alias's first lookup must wait for the root directory. */
int size_renew(struct cache *cache, struct node *node)
{
	int r = renew_by_name(cache, node);
	return is_out_of_reach(r) ? renew_by_alias(cache, node) : r;
}

int size_settle(struct cache *cache, struct node *node, int measured, const struct stat *attributes,
		uint64_t generation)
{
	bool is_gone =
		measured == -ESTALE || measured == -ENOENT; /* such a file has no size, and can still be locked */
	if (measured < 0 && !is_gone)
		return measured;
	bool is_right = is_gone || attributes->st_size == node->kernel_size;
	int r = is_right ? 0 : size_renew(cache, node);
	if (r == 0)
		cached_node_of(node)->sized = generation;
	/* A file can still be locked if the mount point no longer leads here. So can one whose size never stands still,
	 * as writers on this host are appending to it. The next grant tries again. */
	bool keeps_changing = r == -EAGAIN;
	return is_out_of_reach(r) || keeps_changing ? 0 : r;
}

int size_check(struct cache *cache, struct handle *handle)
{
	uint64_t generation = cache->generation;
	if (cached_node_of(handle->node)->sized == generation)
		return 0;
	gather_send_file(cache, handle->node);
	struct attributes attributes;
	int measured = successor_stat(cache->setup.tree, handle, &attributes);
	return size_settle(cache, handle->node, measured, &attributes.stat, generation);
}

static void renew(struct cache *cache, struct node *node, off_t unused)
{
	(void)size_renew(cache, node); /* the reply that follows usually sets it too */
}

/* read(2) and lseek(2) go on with the old i_size if the kernel drops the reply to their GETATTR, so it is set first, by
 * a stat through the mount. That can deadlock:
 *
 *   lseek    holds the file's i_rwsem, and waits for this reply
 *   rename   holds the directory's i_rwsem, and waits for the file's
 *   stat     waits for the directory's
 *
 * So it runs on another thread, and the reply goes after RESIZE_MS in any case. */
void size_renew_for_io(struct cache *cache, struct node *node, off_t size)
{
	if (node->kernel_size != size)
		kernel_try_on(cache, node, renew, 0, RESIZE_MS);
}
