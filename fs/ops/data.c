/* Reading and writing open files. */
#include "fs/backing/descriptor.h"
#include "fs/cache/coherent.h"
#include "fs/cache/dirty.h"
#include "fs/cache/kernel.h"
#include "fs/cache/late_error.h"
#include "fs/cache/misplaced.h"
#include "fs/cache/overwrite.h"
#include "fs/cache/pages.h"
#include "fs/cache/uncached.h"
#include "fs/locks/token.h"
#include "fs/locks/unordered.h"
#include "fs/ops/change.h"
#include "fs/ops/operations.h"
#include "fs/ops/request.h"
#include "fs/ops/small_write.h"
#include "fs/tree/successor.h"

#include <fcntl.h>
#include <unistd.h>

enum { SMALLEST_SPLICE = 32 * 1024, LONGEST_COPY = 64 * 1024 * 1024, SEEK_WRITE_BACK_MS = 5000 };

/* A read of the last page that a file can have would overflow. */
static off_t end_of(off_t offset, size_t size)
{
	return offset > INT64_MAX - (off_t)size ? INT64_MAX : offset + (off_t)size;
}

static struct token *token_of(struct handle *handle)
{
	return handle_locks_of(handle)->token;
}

/* A token has its own check for doubt and loss. */
static int prepare_read(fuse_req_t request, struct handle *handle)
{
	struct filesystem *filesystem = filesystem_of(request);
	gather_send_file(&filesystem->cache, handle->node);
	int r = token_of(handle) ? 0 : fence_check_read(filesystem->locks, request, handle);
	if (r < 0)
		return r;
	return cache_before_io(&filesystem->cache, handle);
}

/* The RELEASE can come as soon as the reply has gone. The reference orders the two for ThreadSanitizer, which knows
 * that of a written reply, but not of a spliced one. */
static void reply_spliced(fuse_req_t request, struct handle *handle, size_t size, off_t offset)
{
	struct tree *tree = &filesystem_of(request)->tree;
	struct fuse_bufvec source = FUSE_BUFVEC_INIT(size);
	source.buf[0].flags = FUSE_BUF_IS_FD | FUSE_BUF_FD_SEEK;
	source.buf[0].fd = handle->fd;
	source.buf[0].pos = offset;
	handle_ref(handle);
	fuse_reply_data(request, &source, 0);
	handle_unref(tree, handle);
}

/* Into the worker's scratch. Returns a count or -errno. */
static ssize_t read_backing(fuse_req_t request, struct handle *handle, size_t size, off_t offset)
{
	struct filesystem *filesystem = filesystem_of(request);
	struct wal_access access = wal_access_begin(token_wal_guard(token_of(handle)), offset, size);
	struct turn turn = { 0 };
	successor_take_turn(&filesystem->tree, &turn, handle->node, handle->node);
	ssize_t count = filesystem->policy.read(handle->fd, request_scratch(), size, offset);
	turn_end(&turn);
	if (count > 0)
		wal_access_reveal(&access, request_scratch(), offset, count);
	wal_access_end(&access);
	return count;
}

static void on_read(fuse_req_t request, fuse_ino_t ino, size_t size, off_t offset, struct fuse_file_info *info)
{
	struct filesystem *filesystem = filesystem_of(request);
	struct handle *handle = handle_of(info);
	if (!handle) {
		token_note_probe(filesystem->locks, request_node(request, ino), offset, size);
		reply_status(request, -EIO);
		return;
	}
	struct token_use use = { 0 };
	enum token_purpose purpose = info->lock_owner ? USE_LOOK : USE_FILL_PAGES; /* only direct I/O has an owner */
	int r = size > LARGEST_TRANSFER ? -EINVAL
					: token_use_begin(&use, token_of(handle), request, purpose, offset, size);
	if (r == 0)
		r = prepare_read(request, handle);
	if (r < 0) {
		token_use_end(&use);
		reply_status(request, r);
		return;
	}
	pages_note_read(&filesystem->cache, handle, size);
	uncached_note_pages(handle->node, end_of(offset, size));
	if (size >= SMALLEST_SPLICE && !filesystem->policy.is_remote && !token_of(handle)) {
		reply_spliced(request, handle, size, offset);
		return;
	}
	ssize_t count = read_backing(request, handle, size, offset);
	token_use_end(&use);
	if (count < 0)
		reply_status(request, (int)count);
	else
		fuse_reply_buf(request, request_scratch(), count);
}

/* A write-back has no caller. It comes through a handle that has a writable mapping, so that one's opener stands in. */
static void note_writer(fuse_req_t request, struct handle *handle, bool is_write_back)
{
	struct filesystem *filesystem = filesystem_of(request);
	bool may_fail_late = is_write_back || policy_writes_late(&filesystem->policy);
	int32_t thread = is_write_back ? handle_locks_of(handle)->opener.pid : fuse_req_ctx(request)->pid;
	uid_t uid = is_write_back ? handle->uid : fuse_req_ctx(request)->uid;
	if (may_fail_late && late_error_writer_changed(handle, thread))
		late_error_note_writer(&filesystem->cache, handle, late_error_writer(process_of_thread(thread), uid));
}

/* After 0, end_write must follow. */
static int begin_write(fuse_req_t request, struct handle *handle, bool is_write_back)
{
	note_writer(request, handle, is_write_back);
	int r = cache_before_io(&filesystem_of(request)->cache, handle);
	if (r < 0)
		return r;
	return is_write_back ? change_begin_writeback(request, handle) : change_begin_write(request, handle);
}

static void end_write(fuse_req_t request, struct handle *handle, off_t end)
{
	cache_after_write(&filesystem_of(request)->cache, handle, end);
	change_end(request);
}

static void reply_count(fuse_req_t request, ssize_t result)
{
	if (result < 0)
		reply_status(request, (int)result);
	else
		fuse_reply_write(request, result);
}

struct write {
	struct handle *handle;
	const char *data;
	size_t size;
	off_t offset;
	bool is_write_back;
	struct token_use *use; /* to end before the reply */
};

/* The kernel's idea of the end of the file may be out of date, so the backing's counts. */
static ssize_t append(fuse_req_t request, const struct write *write, off_t *ret_offset)
{
	struct filesystem *filesystem = filesystem_of(request);
	const struct policy *policy = &filesystem->policy;
	pages_note_append(&filesystem->cache, write->handle);
	int r = begin_write(request, write->handle, false);
	if (r < 0)
		return r;
	ssize_t count = policy->append(policy, write->handle->fd, write->data, write->size, ret_offset);
	end_write(request, write->handle, count > 0 ? write->offset + count : 0);
	return count;
}

/* The kernel takes a short write-back for a whole one. */
static ssize_t write_fully(int fd, const struct write *write)
{
	size_t done = 0;
	do {
		ssize_t count = pwrite(fd, write->data + done, write->size - done, write->offset + (off_t)done);
		if (count <= 0)
			return count < 0 ? -errno : -EIO;
		done += count;
	} while (write->is_write_back && done < write->size);
	return (ssize_t)done;
}

static ssize_t write_guarded(int fd, const struct write *write)
{
	struct wal_access access =
		wal_access_begin(token_wal_guard(token_of(write->handle)), write->offset, write->size);
	struct write guarded = *write;
	guarded.data = wal_access_hide(&access, write->data, write->offset, write->size);
	ssize_t count = guarded.data ? write_fully(fd, &guarded) : -ENOMEM;
	wal_access_end(&access);
	return count;
}

/* With no identity, opening a descriptor again goes by its name, which may be another file's by now. */
static int open_in_place(struct tree *tree, struct handle *handle)
{
	if (handle->in_place_fd >= 0)
		return or_errno(fcntl(handle->in_place_fd, F_DUPFD_CLOEXEC, 0));
	/* The backing keeps track of a file that this host has removed. */
	bool needs_its_name = !tree->setup.policy->has_identity && !node_was_unlinked(tree, handle->node);
	if (needs_its_name && !successor_check_name(tree, handle))
		return -ESTALE;
	return descriptor_open(NULL, handle->fd, "", handle->flags & ~O_APPEND, 0);
}

/* Pages of a mapping, and writes after F_SETFL, come through descriptors that were opened to append. */
static ssize_t write_in_place(fuse_req_t request, const struct write *write)
{
	struct handle *handle = write->handle;
	bool needs_reopen = handle->flags & O_APPEND;
	int fd = needs_reopen ? open_in_place(&filesystem_of(request)->tree, handle) : handle->fd;
	if (fd < 0)
		return fd;
	int r = begin_write(request, handle, write->is_write_back);
	ssize_t count = r < 0 ? r : write_guarded(fd, write);
	if (needs_reopen && close(fd) < 0 && count >= 0)
		count = -errno;
	if (r == 0)
		end_write(request, handle, count > 0 ? write->offset + count : 0);
	return count;
}

static struct overwrite as_overwrite(const struct write *write)
{
	return (struct overwrite){
		.node = write->handle->node,
		.data = write->data,
		.size = write->size,
		.offset = write->offset,
	};
}

static ssize_t restore_overwrites(fuse_req_t request, const struct write *write)
{
	struct overwrite written = as_overwrite(write);
	char *data;
	int r = overwrite_repair(&filesystem_of(request)->cache, &written, &data);
	if (r <= 0)
		return r < 0 ? r : (ssize_t)write->size;
	struct write repaired = *write;
	repaired.data = data;
	ssize_t count = write_in_place(request, &repaired);
	free(data);
	return count;
}

static void write_back(fuse_req_t request, const struct write *write)
{
	struct filesystem *filesystem = filesystem_of(request);
	struct token *token = token_of(write->handle);
	if (!token)
		unordered_note_write_back(filesystem->locks, write->handle->node);
	ssize_t r = write_in_place(request, write);
	if (r >= 0)
		r = restore_overwrites(request, write);
	if (r < 0)
		late_error_record(&filesystem->cache, write->handle, (int)r);
	if (r < 0 && token)
		token_note_lost_stores(token, (int)r);
	else if (r < 0)
		pages_of(write->handle->node)->error = (int)r;
	filesystem->write_backs++;
	token_use_end(write->use);
	reply_count(request, r);
}

static void reply_misplaced(fuse_req_t request, const struct misplaced_write *misplaced)
{
	struct filesystem *filesystem = filesystem_of(request);
	node_ref(&filesystem->tree, misplaced->node);
	misplaced_before_reply(&filesystem->cache, misplaced);
	reply_count(request, misplaced->result);
	misplaced_after_reply(&filesystem->cache, misplaced->node);
	node_unref(&filesystem->tree, misplaced->node);
}

/* As small_write_gather. */
static int try_to_gather(fuse_req_t request, const struct write *write, int flags)
{
	if (!filesystem_of(request)->policy.gathers_writes || token_of(write->handle))
		return 0;
	note_writer(request, write->handle, false);
	struct small_write small = {
		.handle = write->handle,
		.data = write->data,
		.size = write->size,
		.offset = write->offset,
		.is_append = flags & O_APPEND,
	};
	return small_write_gather(request, &small, flags);
}

/* An append that goes through the kernel's cache is not gathered, as its bytes may be in the wrong place there. */
static ssize_t write_or_gather(fuse_req_t request, const struct write *write, int flags)
{
	int gathered = try_to_gather(request, write, flags);
	if (gathered == 0)
		return write_in_place(request, write);
	return gathered < 0 ? gathered : (ssize_t)write->size;
}

/* `flags` are the descriptor's as they are now, after any F_SETFL. */
static void write_cached(fuse_req_t request, const struct write *write, int flags)
{
	struct node *node = write->handle->node;
	bool had_pages = (pages_of(node)->listed || is_coherent(node)) && pages_of(node)->was_read;
	uncached_note_pages(node, end_of(write->offset, write->size));
	off_t landed = write->offset;
	ssize_t r = flags & O_APPEND ? append(request, write, &landed) : write_or_gather(request, write, flags);
	token_use_end(write->use);
	if (landed == write->offset && r == (ssize_t)write->size)
		fuse_reply_write(request, write->size);
	else
		reply_misplaced(request, &(struct misplaced_write){ node, write->offset, write->size, had_pages, r });
}

static int sync_handle(fuse_req_t request, struct handle *handle, bool data_only)
{
	struct cache *cache = &filesystem_of(request)->cache;
	change_send_gathered(request, handle);
	int synced = or_errno(data_only ? fdatasync(handle->fd) : fsync(handle->fd));
	if (dirty_publish_and_report(cache, handle) == 0)
		return synced;
	const struct fuse_ctx *caller = fuse_req_ctx(request);
	int64_t writer = late_error_writer(process_of_thread(caller->pid), caller->uid);
	return first_error(synced, late_error_take_for_fsync(cache, handle, writer));
}

/* No FSYNC follows an uncached write with RWF_DSYNC or RWF_SYNC. Its flags ask for that instead. */
static int sync_if_asked(fuse_req_t request, struct handle *handle, int flags)
{
	int wanted = flags & O_SYNC & ~handle->flags;
	return wanted ? sync_handle(request, handle, wanted == O_DSYNC) : 0;
}

static ssize_t append_or_gather(fuse_req_t request, const struct write *write, int flags, off_t *landed)
{
	int gathered = try_to_gather(request, write, flags);
	if (gathered == 0)
		return append(request, write, landed);
	pages_note_append(&filesystem_of(request)->cache, write->handle);
	return gathered < 0 ? gathered : (ssize_t)write->size;
}

static ssize_t append_and_drop(fuse_req_t request, const struct write *write, int flags, off_t *landed)
{
	ssize_t count = append_or_gather(request, write, flags, landed);
	off_t first = *landed < write->offset ? *landed : write->offset;
	if (count > 0)
		uncached_drop_from(&filesystem_of(request)->cache, write->handle->node, first);
	return count;
}

static ssize_t overwrite_and_drop(fuse_req_t request, const struct write *write)
{
	struct cache *cache = &filesystem_of(request)->cache;
	struct overwrite listed = as_overwrite(write);
	overwrite_begin(cache, &listed);
	ssize_t count = write_in_place(request, write);
	if (count > 0)
		uncached_drop_from(cache, listed.node, write->offset);
	overwrite_end(cache, &listed);
	return count;
}

static void write_uncached(fuse_req_t request, const struct write *write, int flags)
{
	struct filesystem *filesystem = filesystem_of(request);
	struct node *node = write->handle->node;
	if (pages_may_be_dirty(node) || is_coherent(node)) /* or a dirty page would be written back over these bytes */
		uncached_drop_from(&filesystem->cache, node, write->offset);
	off_t landed = write->offset;
	ssize_t r =
		flags & O_APPEND ? append_and_drop(request, write, flags, &landed) : overwrite_and_drop(request, write);
	token_use_end(write->use);
	if (r <= 0) {
		reply_count(request, r);
		return;
	}
	int synced = sync_if_asked(request, write->handle, flags);

	node_ref(&filesystem->tree, node);
	reply_count(request, synced < 0 ? synced : r);
	if (landed != write->offset)
		misplaced_after_reply(&filesystem->cache, node);
	node_unref(&filesystem->tree, node);
}

static enum token_purpose purpose_of(const struct write *write)
{
	if (write->is_write_back)
		return USE_WRITE_BACK;
	return cached_handle_of(write->handle)->is_uncached ? USE_CHANGE : USE_WRITE_PAGES;
}

static void on_write(fuse_req_t request, fuse_ino_t ino, const char *data, size_t size, off_t offset,
		     struct fuse_file_info *info)
{
	struct token_use use = { 0 };
	struct write write = { handle_of(info), data, size, offset, info->writepage, &use };
	int r = token_use_begin(&use, token_of(write.handle), request, purpose_of(&write), offset, size);
	if (r < 0 && write.is_write_back)
		token_note_lost_stores(token_of(write.handle), r);
	if (r < 0 && use.purpose == USE_WRITE_PAGES) /* whole pages are in the cache already */
		reply_misplaced(request, &(struct misplaced_write){ write.handle->node, offset, size, false, r });
	else if (r < 0)
		reply_status(request, r);
	else if (write.is_write_back)
		write_back(request, &write);
	else if (cached_handle_of(write.handle)->is_uncached)
		write_uncached(request, &write, info->flags);
	else
		write_cached(request, &write, info->flags);
}

static int allocate(fuse_req_t request, struct handle *handle, int mode, off_t offset, off_t length)
{
	AUTO_TOKEN_USE(use);
	int r = token_use_begin(&use, token_of(handle), request, USE_CHANGE, offset, length);
	if (r < 0)
		return r;
	r = begin_write(request, handle, false);
	if (r < 0)
		return r;
	struct wal_access access = wal_access_begin(token_wal_guard(token_of(handle)), offset, length);
	r = or_errno(fallocate(handle->fd, mode, offset, length));
	if (r == 0 && mode & (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE))
		wal_access_forget(&access, offset, length);
	wal_access_end(&access);
	bool may_have_grown = r == 0 && !(mode & FALLOC_FL_KEEP_SIZE);
	end_write(request, handle, may_have_grown ? offset + length : 0);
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
	int r = prepare_read(request, from);
	if (r < 0)
		return r;
	r = begin_write(request, to, false);
	if (r < 0)
		return r;
	ssize_t count = policy->copy(from->fd, from_offset, to->fd, to_offset, size, flags);
	end_write(request, to, count > 0 ? to_offset + count : 0);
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
	reply_status(request, sync_handle(request, handle_of(info), data_only));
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
