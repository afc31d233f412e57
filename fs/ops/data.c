/* The other calls on an open file's data: fallocate, copy_file_range, lseek and fsync. */
#include "fs/cache/gather.h"
#include "fs/cache/kernel.h"
#include "fs/cache/pages.h"
#include "fs/locks/token.h"
#include "fs/ops/io.h"
#include "fs/ops/operations.h"
#include "fs/tree/successor.h"

#include <fcntl.h>
#include <unistd.h>

enum { LONGEST_COPY = 64 * 1024 * 1024, SEEK_WRITE_BACK_MS = 5000 };

static int allocate(fuse_req_t request, struct handle *handle, int mode, off_t offset, off_t length)
{
	AUTO_TOKEN_USE(use);
	int r = token_use_begin(&use, token_of(handle), request, USE_CHANGE, offset, length);
	if (r < 0)
		return r;
	r = io_begin_write(request, handle, false);
	if (r < 0)
		return r;
	struct wal_access access = wal_access_begin(token_wal_guard(token_of(handle)), offset, length);
	r = or_errno(fallocate(handle->fd, mode, offset, length));
	if (r == 0 && mode & (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE))
		wal_access_forget(&access, offset, length);
	wal_access_end(&access);
	bool may_have_grown = r == 0 && !(mode & FALLOC_FL_KEEP_SIZE);
	io_end_write(request, handle, may_have_grown ? offset + length : 0);
	return r;
}

static void on_fallocate(fuse_req_t request, fuse_ino_t ino, int mode, off_t offset, off_t length,
			 struct fuse_file_info *info)
{
	reply_status(request, allocate(request, handle_of(info), mode, offset, length));
}

/* Refused with EOPNOTSUPP, the kernel reads and writes instead. */
static ssize_t copy(fuse_req_t request, struct handle *from, off_t from_offset, struct handle *to, off_t to_offset,
		    size_t size, unsigned flags)
{
	const struct policy *policy = &filesystem_of(request)->policy;
	if (!policy->copy || (to->flags & O_APPEND) || token_of(from) || token_of(to))
		return -EOPNOTSUPP;
	int r = io_prepare_read(request, from);
	if (r < 0)
		return r;
	r = io_begin_write(request, to, false);
	if (r < 0)
		return r;
	ssize_t count = policy->copy(from->fd, from_offset, to->fd, to_offset, size, flags);
	io_end_write(request, to, count > 0 ? to_offset + count : 0);
	return count;
}

static void on_copy_file_range(fuse_req_t request, fuse_ino_t from_ino, off_t from_offset,
			       struct fuse_file_info *from_info, fuse_ino_t to_ino, off_t to_offset,
			       struct fuse_file_info *to_info, size_t size, int flags)
{
	size = size < LONGEST_COPY ? size : LONGEST_COPY;
	reply_count(request,
		    copy(request, handle_of(from_info), from_offset, handle_of(to_info), to_offset, size, flags));
}

static void drop_pages(struct cache *cache, struct node *node, off_t unused)
{
	(void)pages_drop(cache, node); /* it fails only once the mount has ended */
}

/* Any file may be said to have no holes. */
static off_t seek_without_holes(const struct policy *policy, int fd, off_t offset, int whence)
{
	off_t size;
	int r = policy->size(policy, fd, &size);
	if (r < 0)
		return r;
	if (offset < 0 || offset >= size)
		return -ENXIO;
	return whence == SEEK_DATA ? offset : size;
}

/* The kernel writes dirty mapped pages back before a copy or a punch, but not before SEEK_DATA or SEEK_HOLE. The
 * backing would report holes in their place. */
static off_t seek(struct filesystem *filesystem, struct handle *handle, off_t offset, int whence)
{
	bool is_written_back = !pages_may_be_dirty(handle->node) && !token_of(handle);
	if (!is_written_back && !token_of(handle))
		is_written_back = kernel_try_on(&filesystem->cache, handle->node, drop_pages, 0, SEEK_WRITE_BACK_MS);
	gather_send_file(&filesystem->cache, handle->node);
	AUTO_TURN(turn);
	successor_take_turn(&filesystem->tree, &turn, handle->node, handle->node);
	if (!is_written_back)
		return seek_without_holes(&filesystem->policy, handle->fd, offset, whence);
	return policy_seek(&filesystem->policy, handle->fd, offset, whence);
}

static void on_lseek(fuse_req_t request, fuse_ino_t ino, off_t offset, int whence, struct fuse_file_info *info)
{
	off_t found = seek(filesystem_of(request), handle_of(info), offset, whence);
	if (found < 0)
		reply_status(request, (int)found);
	else
		fuse_reply_lseek(request, found);
}

static void on_fsync(fuse_req_t request, fuse_ino_t ino, int data_only, struct fuse_file_info *info)
{
	reply_status(request, io_sync(request, handle_of(info), data_only));
}

void data_operations(struct fuse_lowlevel_ops *operations)
{
	read_operations(operations);
	write_operations(operations);
	operations->fallocate = on_fallocate;
	operations->copy_file_range = on_copy_file_range;
	operations->lseek = on_lseek;
	operations->fsync = on_fsync;
	operations->fsyncdir = on_fsync;
}
