/* WRITE, for write(2) and for the write-back of a mapping. */
#include "fs/backing/descriptor.h"
#include "fs/cache/coherent.h"
#include "fs/cache/late_error.h"
#include "fs/cache/misplaced.h"
#include "fs/cache/overtaken.h"
#include "fs/cache/overwrite.h"
#include "fs/cache/pages.h"
#include "fs/cache/uncached.h"
#include "fs/locks/token.h"
#include "fs/locks/unordered.h"
#include "fs/ops/io.h"
#include "fs/ops/operations.h"
#include "fs/ops/small_write.h"
#include "fs/tree/successor.h"

#include <fcntl.h>
#include <unistd.h>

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
	int r = io_begin_write(request, write->handle, false);
	if (r < 0)
		return r;
	ssize_t count = policy->append(policy, write->handle->fd, write->data, write->size, ret_offset);
	io_end_write(request, write->handle, count > 0 ? write->offset + count : 0);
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
	int r = io_begin_write(request, handle, write->is_write_back);
	ssize_t count = r < 0 ? r : write_guarded(fd, write);
	if (needs_reopen && close(fd) < 0 && count >= 0)
		count = -errno;
	if (r == 0)
		io_end_write(request, handle, count > 0 ? write->offset + count : 0);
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
	io_note_writer(request, write->handle, false);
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
	overtaken_check_write(&filesystem_of(request)->cache, node, fuse_req_ctx(request)->pid, write->offset,
			      end_of(write->offset, write->size));
	token_use_end(write->use);
	if (landed == write->offset && r == (ssize_t)write->size)
		fuse_reply_write(request, write->size);
	else
		reply_misplaced(request, &(struct misplaced_write){ node, write->offset, write->size, had_pages, r });
}

/* No FSYNC follows an uncached write with RWF_DSYNC or RWF_SYNC. Its flags ask for that instead. */
static int sync_if_asked(fuse_req_t request, struct handle *handle, int flags)
{
	int wanted = flags & O_SYNC & ~handle->flags;
	return wanted ? io_sync(request, handle, wanted == O_DSYNC) : 0;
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

void write_operations(struct fuse_lowlevel_ops *operations)
{
	operations->write = on_write;
}
