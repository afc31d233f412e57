/* Reading and writing open files. */
#include "fs/backing/credentials.h"
#include "fs/cache/pages.h"
#include "fs/locks/fence.h"
#include "fs/ops/filesystem.h"
#include "fs/ops/operations.h"

#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>

enum { SMALLEST_SPLICE = 32 * 1024, LONGEST_COPY = 64 * 1024 * 1024 };

/* The kernel takes a short read for the end of the file. */
static ssize_t read_fully(int fd, char *buffer, size_t size, off_t offset, bool persist)
{
	size_t done = 0;
	for (ssize_t count = 1; count > 0 && done < size && (done == 0 || persist); done += count) {
		count = pread(fd, buffer + done, size - done, offset + (off_t)done);
		if (count < 0)
			return -errno;
	}
	return (ssize_t)done;
}

static bool may_stop_early(const struct recipe *recipe)
{
	return recipe->remote && !recipe->direct;
}

static void on_read(fuse_req_t request, fuse_ino_t ino, size_t size, off_t offset, struct fuse_file_info *info)
{
	struct filesystem *filesystem = filesystem_of(request);
	struct handle *handle = handle_of(info);
	ssize_t r = fence_check_read(filesystem, request, handle);
	if (r == 0)
		r = coherence_before_io(filesystem, handle);
	handle->node->pages.was_read = true;
	if (r == 0 && size >= SMALLEST_SPLICE && !filesystem->recipe.remote) {
		struct fuse_bufvec source = FUSE_BUFVEC_INIT(size);
		source.buf[0].flags = FUSE_BUF_IS_FD | FUSE_BUF_FD_SEEK;
		source.buf[0].fd = handle->fd;
		source.buf[0].pos = offset;
		fuse_reply_data(request, &source, 0);
		return;
	}
	char *buffer = workers_scratch();
	if (r == 0)
		r = size > LARGEST_TRANSFER
			    ? -EINVAL
			    : read_fully(handle->fd, buffer, size, offset, may_stop_early(&filesystem->recipe));
	if (r < 0)
		reply_status(request, (int)r);
	else
		fuse_reply_buf(request, buffer, r);
}

/* Follow it with end_change, whatever it returns. */
static int begin_change(fuse_req_t request, struct handle *handle, bool is_write_back)
{
	struct filesystem *filesystem = filesystem_of(request);
	const struct fuse_ctx *caller = fuse_req_ctx(request);
	int r = coherence_before_io(filesystem, handle);
	if (r == 0 && is_write_back)
		r = fence_check_writeback(filesystem, handle->node);
	else if (r == 0)
		r = filesystem->closing ? -EIO : fence_check_change(filesystem, request, handle);
	if (r < 0)
		return r;
	if (is_write_back)
		return caller_assume_writer(filesystem, handle->uid, filesystem->gid);
	/* Whether a set-group-id bit survives depends on the groups. */
	return handle->node->privileged ? caller_assume(request)
					: caller_assume_writer(filesystem, caller->uid, caller->gid);
}

static void end_change(fuse_req_t request, struct handle *handle, off_t end)
{
	caller_resume();
	coherence_after_write(filesystem_of(request), handle, end);
}

/* The kernel's idea of the end of the file may be out of date, so the backing's counts. */
static ssize_t append(const struct recipe *recipe, int fd, const char *data, size_t size, off_t *ret_offset)
{
	if (!recipe->appends) {
		int r = recipe_size(recipe, fd, ret_offset);
		return r < 0 ? r : or_errno(pwrite(fd, data, size, *ret_offset));
	}
	ssize_t count = or_errno(pwritev2(fd, &(struct iovec){ (void *)data, size }, 1, -1, RWF_APPEND));
	if (count >= 0)
		*ret_offset = lseek(fd, 0, SEEK_CUR) - count;
	return count;
}

/* Pages of a mapping, and writes after F_SETFL, come through descriptors that were opened to append. */
static int descriptor_for_place(const struct handle *handle)
{
	if (!(handle->flags & O_APPEND))
		return handle->fd;
	return or_errno(open(descriptor_path(handle->fd).text, handle->flags & ~O_APPEND));
}

/* The kernel takes a short write-back for a whole one. */
static ssize_t write_fully(int fd, const char *data, size_t size, off_t offset, bool is_write_back)
{
	size_t done = 0;
	do {
		ssize_t count = pwrite(fd, data + done, size - done, offset + (off_t)done);
		if (count <= 0)
			return count < 0 ? -errno : -EIO;
		done += count;
	} while (is_write_back && done < size);
	return (ssize_t)done;
}

static void on_write(fuse_req_t request, fuse_ino_t ino, const char *data, size_t size, off_t offset,
		     struct fuse_file_info *info)
{
	struct filesystem *filesystem = filesystem_of(request);
	struct handle *handle = handle_of(info);
	bool appending = (info->flags & O_APPEND) && !info->writepage;
	bool had_pages = handle->node->pages.listed && handle->node->pages.was_read;
	off_t landed = offset;
	int fd = appending ? handle->fd : descriptor_for_place(handle);
	ssize_t r = fd < 0 ? fd : begin_change(request, handle, info->writepage);
	if (r == 0)
		r = appending ? append(&filesystem->recipe, fd, data, size, &landed)
			      : write_fully(fd, data, size, offset, info->writepage);
	if (fd >= 0 && fd != handle->fd && close(fd) < 0 && r >= 0)
		r = -errno;
	end_change(request, handle, r > 0 ? offset + r : 0);
	if (r < 0 && info->writepage)
		handle->node->pages.error = (int)r;
	if (appending)
		pages_note_append(filesystem, handle);
	if (!info->writepage && (landed != offset || r != (ssize_t)size))
		coherence_reply_misplaced(request, handle, offset, size, had_pages, r);
	else if (r < 0)
		reply_status(request, (int)r);
	else
		fuse_reply_write(request, r);
}

static void on_fallocate(fuse_req_t request, fuse_ino_t ino, int mode, off_t offset, off_t length,
			 struct fuse_file_info *info)
{
	struct handle *handle = handle_of(info);
	int r = begin_change(request, handle, false);
	if (r == 0)
		r = or_errno(fallocate(handle->fd, mode, offset, length));
	end_change(request, handle, r == 0 && !(mode & FALLOC_FL_KEEP_SIZE) ? offset + length : 0);
	reply_status(request, r);
}

/* A backing that is used past its cache would copy through it. Refused, the kernel reads and writes instead. */
static void on_copy_file_range(fuse_req_t request, fuse_ino_t from_ino, off_t from_offset,
			       struct fuse_file_info *from_info, fuse_ino_t to_ino, off_t to_offset,
			       struct fuse_file_info *to_info, size_t size, int flags)
{
	struct filesystem *filesystem = filesystem_of(request);
	struct handle *from = handle_of(from_info), *to = handle_of(to_info);
	size = size < LONGEST_COPY ? size : LONGEST_COPY;
	bool possible = !filesystem->recipe.direct && !(to->flags & O_APPEND);
	ssize_t r = possible ? fence_check_read(filesystem, request, from) : -EOPNOTSUPP;
	if (r == 0)
		r = coherence_before_io(filesystem, from);
	if (r == 0) {
		r = begin_change(request, to, false);
		if (r == 0)
			r = or_errno(copy_file_range(from->fd, &from_offset, to->fd, &to_offset, size, flags));
		end_change(request, to, r > 0 ? to_offset : 0);
	}
	if (r < 0)
		reply_status(request, (int)r);
	else
		fuse_reply_write(request, r);
}

static void on_lseek(fuse_req_t request, fuse_ino_t ino, off_t offset, int whence, struct fuse_file_info *info)
{
	const struct recipe *recipe = &filesystem_of(request)->recipe;
	int fd = handle_of(info)->fd;
	off_t size;
	int r = recipe->remote ? recipe_size(recipe, fd, &size) : 0;
	off_t found = r < 0 ? -1 : lseek(fd, offset, whence);
	if (found < 0)
		reply_status(request, r < 0 ? r : -errno);
	else
		fuse_reply_lseek(request, found);
}

static void on_fsync(fuse_req_t request, fuse_ino_t ino, int data_only, struct fuse_file_info *info)
{
	struct handle *handle = handle_of(info);
	int synced = or_errno(data_only ? fdatasync(handle->fd) : fsync(handle->fd));
	int published = dirty_publish_handle(filesystem_of(request), handle);
	reply_status(request, synced < 0 ? synced : published);
}

void data_operations(struct fuse_lowlevel_ops *operations)
{
	operations->read = on_read;
	operations->write = on_write;
	operations->fallocate = on_fallocate;
	operations->copy_file_range = on_copy_file_range;
	operations->lseek = on_lseek;
	operations->fsync = on_fsync;
	operations->fsyncdir = on_fsync;
}
