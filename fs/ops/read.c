/* READ. */
#include "fs/cache/overtaken.h"
#include "fs/cache/pages.h"
#include "fs/cache/uncached.h"
#include "fs/locks/fence.h"
#include "fs/locks/token.h"
#include "fs/ops/io.h"
#include "fs/ops/operations.h"
#include "fs/tree/successor.h"

enum { SMALLEST_SPLICE = 32 * 1024 };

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

static int prepare(fuse_req_t request, struct handle *handle, size_t size, off_t offset)
{
	pid_t thread = fuse_req_ctx(request)->pid;
	overtaken_note_read(&filesystem_of(request)->cache, handle->node, thread, offset, end_of(offset, size));
	int r = io_prepare_read(request, handle);
	if (r < 0)
		return r;
	pages_note_read(&filesystem_of(request)->cache, handle, size);
	uncached_note_pages(handle->node, end_of(offset, size));
	return 0;
}

/* A slow read can bring the next holder's data:
 *
 *   READ     passes the fence, and the daemon or the backing stalls
 *   other    gets the lock after one lease, and writes
 *   READ     gets those bytes, which do not fit what its caller has read before
 *
 * Unlike a write it can be called back, so it is checked again. */
static ssize_t read_fenced(fuse_req_t request, struct handle *handle, size_t size, off_t offset)
{
	int r = prepare(request, handle, size, offset);
	ssize_t count = r < 0 ? r : read_backing(request, handle, size, offset);
	if (count < 0)
		return count;
	r = fence_check_read(filesystem_of(request)->locks, request, handle);
	return r < 0 ? r : count;
}

/* Likewise. The token goes back in doubt, so the read is made again once it has returned. */
static ssize_t read_coherent(fuse_req_t request, struct handle *handle, enum token_purpose purpose, size_t size,
			     off_t offset)
{
	for (;;) {
		AUTO_TOKEN_USE(use);
		int r = token_use_begin(&use, token_of(handle), request, purpose, offset, size);
		if (r == 0)
			r = prepare(request, handle, size, offset);
		ssize_t count = r < 0 ? r : read_backing(request, handle, size, offset);
		if (count < 0 || token_use_is_sound(&use))
			return count;
	}
}

static void reply_read(fuse_req_t request, ssize_t count)
{
	if (count < 0)
		reply_status(request, (int)count);
	else
		fuse_reply_buf(request, request_scratch(), count);
}

/* A splice replies as it reads, which leaves no moment for a second check. */
static bool may_splice(const struct filesystem *filesystem, struct handle *handle, size_t size)
{
	return size >= SMALLEST_SPLICE && !filesystem->policy.is_remote && !fence_covers_reads(handle);
}

static void serve_spliced(fuse_req_t request, struct handle *handle, size_t size, off_t offset)
{
	int r = prepare(request, handle, size, offset);
	if (r < 0)
		reply_status(request, r);
	else
		reply_spliced(request, handle, size, offset);
}

static void on_read(fuse_req_t request, fuse_ino_t ino, size_t size, off_t offset, struct fuse_file_info *info)
{
	struct filesystem *filesystem = filesystem_of(request);
	struct handle *handle = handle_of(info);
	enum token_purpose purpose = info->lock_owner ? USE_LOOK : USE_FILL_PAGES; /* only direct I/O has an owner */
	if (!handle) {
		token_note_probe(filesystem->locks, request_node(request, ino), offset, size);
		reply_status(request, -EIO);
	} else if (size > LARGEST_TRANSFER) {
		reply_status(request, -EINVAL);
	} else if (token_of(handle)) {
		reply_read(request, read_coherent(request, handle, purpose, size, offset));
	} else if (may_splice(filesystem, handle, size)) {
		serve_spliced(request, handle, size, offset);
	} else {
		reply_read(request, read_fenced(request, handle, size, offset));
	}
}

void read_operations(struct fuse_lowlevel_ops *operations)
{
	operations->read = on_read;
}
