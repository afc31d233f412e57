#include "fs/cache/coherent.h"

#include "fs/backing/descriptor.h"
#include "fs/cache/kernel.h"
#include "fs/cache/own_mount.h"
#include "fs/cache/size.h"
#include "fs/tree/successor.h"
#include "support/clock.h"
#include "support/task.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

enum { SIZE_TRIES = 16, STAT_PATIENCE_MS = 5000, SIZE_POLL_MS = 1 };

/* An invalidation raises the inode's attr_version, and the kernel ignores a reply that was asked for before that. */
void coherent_before_entry(struct cache *cache, fuse_req_t request, struct node *node)
{
	if (is_coherent(node) && (coherence_of(node)->waiters > 0 || own_mount_is_caller(request)))
		kernel_drop_attributes(cache, node);
}

/* A program that has seen a size may touch its last page at once. Past i_size that gives SIGBUS with no request, and
 * the kernel does not always keep this reply. */
void coherent_before_attributes(struct cache *cache, fuse_req_t request, struct node *node, off_t size)
{
	bool is_own = own_mount_is_caller(request);
	if (!is_own)
		size_renew_for_io(cache, node, size);
	if (is_own ? coherence_of(node)->is_being_recalled : coherence_of(node)->waiters > 0)
		kernel_drop_attributes(cache, node);
}

struct stat_task {
	struct task task;
	struct cache *cache;
	int fd;
	off_t size; /* or -errno */
};

static void stat_and_close(struct task *task)
{
	struct stat_task *work = (struct stat_task *)task;
	struct statx fresh;
	bool failed = statx(work->fd, "", AT_EMPTY_PATH | AT_STATX_FORCE_SYNC, STATX_SIZE, &fresh) < 0;
	work->size = failed ? -errno : (off_t)fresh.stx_size;
	close(work->fd);
	kernel_leave(work->cache);
}

static int start_stat(struct cache *cache, int fd, struct stat_task **ret_work)
{
	struct stat_task *work = calloc(1, sizeof *work);
	if (!work)
		return -ENOMEM;
	work->cache = cache;
	work->fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	int r = work->fd < 0 ? -errno : kernel_enter(cache);
	if (r < 0) {
		descriptor_done(&work->fd);
		free(work);
		return r;
	}
	task_start(&work->task, cache->setup.pool, stat_and_close);
	*ret_work = work;
	return 0;
}

/* Has another thread stat the file, and watches i_size. Returns the size once the kernel has taken one, or -errno. */
static off_t stat_aside(struct cache *cache, struct node *node, int fd, bool yields_to_waiters)
{
	off_t before = own_mount_cached_size(fd);
	if (before < 0)
		return before;
	struct stat_task *work;
	int r = start_stat(cache, fd, &work);
	if (r < 0)
		return r;
	int64_t deadline_ms = clock_now_ms() + STAT_PATIENCE_MS;
	off_t result = -EAGAIN;
	for (bool goes_on = true; goes_on;) {
		bool has_ended = task_await(&work->task, SIZE_POLL_MS);
		off_t cached = own_mount_cached_size(fd);
		if (has_ended && work->size < 0)
			result = work->size;
		else if (has_ended ? cached == work->size : cached != before)
			result = cached;
		bool yields = yields_to_waiters && coherence_of(node)->waiters > 0;
		goes_on = result == -EAGAIN && !has_ended && !yields && clock_now_ms() < deadline_ms;
	}
	task_detach(&work->task);
	return result;
}

static int renew(struct cache *cache, struct node *node)
{
	AUTO_DESCRIPTOR(fd);
	fd = own_mount_open(cache, node);
	if (fd < 0)
		return fd;
	off_t size = -EAGAIN;
	for (int tries = 0; size == -EAGAIN && tries < SIZE_TRIES && coherence_of(node)->waiters == 0; tries++)
		size = stat_aside(cache, node, fd, true);
	if (size < 0)
		return (int)size;
	node->kernel_size = size;
	return 0;
}

int coherent_renew_size(struct cache *cache, struct node *node)
{
	int r = coherence_of(node)->waiters > 0 ? -EAGAIN : kernel_enter(cache);
	if (r < 0)
		return r;
	r = renew(cache, node);
	kernel_leave(cache);
	return r;
}

static off_t measure(struct cache *cache, struct handle *handle)
{
	struct attributes attributes;
	int r = successor_stat(cache->setup.tree, handle, &attributes);
	return r < 0 ? r : attributes.stat.st_size;
}

/* This host's own writes and truncations go on, so each try begins with the backing's size. */
static int settle(struct cache *cache, struct handle *handle)
{
	struct node *node = handle->node;
	off_t size = measure(cache, handle);
	if (size < 0 || size == node->kernel_size)
		return size < 0 ? (int)size : 0;
	AUTO_DESCRIPTOR(fd);
	fd = own_mount_open(cache, node);
	if (fd < 0)
		return fd;
	for (int tries = 0; tries < SIZE_TRIES && size >= 0; tries++) {
		bool is_right = own_mount_cached_size(fd) == size || stat_aside(cache, node, fd, false) == size;
		if (is_right) {
			node->kernel_size = size;
			return 0;
		}
		size = measure(cache, handle);
	}
	return size < 0 ? (int)size : -EAGAIN;
}

/* The attributes go first, so that no reply from before the token can set i_size afterwards. */
int coherent_settle_size(struct cache *cache, struct node *node)
{
	kernel_drop_attributes(cache, node);
	struct handle *handle = handle_latest(cache->setup.tree, node);
	if (!handle)
		return 0;
	int r = kernel_enter(cache);
	if (r == 0) {
		r = settle(cache, handle);
		kernel_leave(cache);
	}
	handle_unref(cache->setup.tree, handle);
	/* As for a lock: a file that is gone or out of reach, or whose size never stands still, can still be used. */
	return own_mount_is_out_of_reach(r) || r == -EAGAIN ? 0 : r;
}
