/* Opening, creating and closing regular files. */
#include "fs/backing/credentials.h"
#include "fs/cache/pages.h"
#include "fs/locks/fence.h"
#include "fs/ops/filesystem.h"
#include "fs/ops/lookup.h"
#include "fs/ops/operations.h"
#include "fs/tree/resolve.h"
#include "support/log.h"

#include <fcntl.h>
#include <unistd.h>

enum { OPEN_TO_EXECUTE = 0x20 /* the kernel's FMODE_EXEC */, RACES_FOR_A_NAME = 64 };

static void begin_use(fuse_req_t request, struct handle *handle, const struct stat *attributes,
		      struct fuse_file_info *info)
{
	struct filesystem *filesystem = filesystem_of(request);
	pages_open(filesystem, handle, attributes, info);
	locks_open(filesystem, request, handle);
	info->fh = (uintptr_t)handle;
}

static void end_use(struct filesystem *filesystem, struct handle *handle, bool opened)
{
	locks_release(filesystem, handle);
	int r = dirty_publish_handle(filesystem, handle);
	if (r < 0)
		log_error("data written after a file was closed did not reach the backing: %s", strerror(-r));
	pages_close(filesystem, handle, opened);
	handle_unref(filesystem, handle);
}

/* A program need not be readable by whoever may run it. */
static int open_program(fuse_req_t request, struct node *node, int flags)
{
	struct reach program;
	int r = reach_for(request, node, &program);
	if (r == 0)
		r = caller_assume(request);
	if (r == 0)
		r = or_errno(faccessat(program.fd, "", X_OK, AT_EACCESS | AT_EMPTY_PATH));
	caller_resume();
	if (r == 0)
		r = reach_open_at(NULL, program.fd, "", flags, 0);
	reach_end(filesystem_of(request), &program);
	return r;
}

/* An open that comes again with no lookup in between came through /proc/PID/fd. */
static int open_nameless(fuse_req_t request, struct node *node, int flags)
{
	struct filesystem *filesystem = filesystem_of(request);
	struct handle *other = handle_latest(filesystem, node);
	int fd = other ? reach_open_at(request, other->fd, "", flags, 0) : -ENOENT;
	handle_unref(filesystem, other);
	return fd;
}

static int open_node(fuse_req_t request, struct node *node, int flags, bool is_retry, struct handle *handle,
		     struct attributes *ret_attributes)
{
	struct filesystem *filesystem = filesystem_of(request);
	handle->flags = recipe_open_flags(&filesystem->recipe, flags);
	handle->fd = reach_open(filesystem, request, node, handle->flags, ret_attributes);
	if (handle->fd >= 0)
		return 0;
	if (handle->fd == -EACCES && (flags & OPEN_TO_EXECUTE) && caller_is_foreign(request))
		handle->fd = open_program(request, node, handle->flags);
	else if ((handle->fd == -ENOENT || handle->fd == -ESTALE) && is_retry)
		handle->fd = open_nameless(request, node, handle->flags);
	if ((handle->fd == -ENOENT || handle->fd == -ESTALE) && !is_retry) {
		retry_expect(request, node, flags);
		return -ESTALE;
	}
	return handle->fd < 0 ? handle->fd : recipe_identify(&filesystem->recipe, handle->fd, ret_attributes);
}

/* Returns an attached handle. */
static int obtain_handle(fuse_req_t request, struct node *node, int flags, struct handle **ret_handle,
			 struct attributes *ret_attributes)
{
	struct filesystem *filesystem = filesystem_of(request);
	bool is_retry = retry_take(request, node, flags, ret_handle);
	if (*ret_handle)
		return recipe_identify(&filesystem->recipe, (*ret_handle)->fd, ret_attributes);
	int r = handle_reserve(filesystem, request, ret_handle);
	if (r == 0)
		r = open_node(request, node, flags, is_retry, *ret_handle, ret_attributes);
	if (r == 0)
		handle_attach(filesystem, *ret_handle, node);
	return r;
}

/* Only now is it certain which file the name leads to. */
static int truncate_on_open(fuse_req_t request, struct handle *handle)
{
	int r = fence_check_change(filesystem_of(request), request, NULL);
	if (r == 0)
		r = caller_assume(request);
	if (r == 0 && (handle->flags & O_ACCMODE) == O_RDONLY)
		r = or_errno(truncate(descriptor_path(handle->fd).text, 0));
	else if (r == 0)
		r = or_errno(ftruncate(handle->fd, 0));
	caller_resume();
	if (r == 0)
		handle->node->pages.size = 0;
	return r;
}

static void on_open(fuse_req_t request, fuse_ino_t ino, struct fuse_file_info *info)
{
	struct filesystem *filesystem = filesystem_of(request);
	struct node *node = node_of(filesystem, ino);
	struct handle *handle;
	struct attributes attributes;
	int r = obtain_handle(request, node, info->flags, &handle, &attributes);
	if (r == 0 && (info->flags & O_TRUNC))
		r = truncate_on_open(request, handle);
	if (r < 0) {
		handle_unref(filesystem, handle);
		reply_status(request, r);
		return;
	}
	struct stat known;
	node_recall(filesystem, node, &known);
	if (attributes_differ(&known, &attributes.stat) || node->privileged)
		coherence_drop_attributes(filesystem, node);
	begin_use(request, handle, &attributes.stat, info);
	if (fuse_reply_open(request, info) != 0)
		end_use(filesystem, handle, false);
}

/* The name was missing a moment ago, but other hosts may be creating and removing it. */
static int create_file(fuse_req_t request, int directory_fd, const char *name, int flags, mode_t mode)
{
	struct filesystem *filesystem = filesystem_of(request);
	unsigned refusals = 0;
	for (unsigned races = 0;; races++) {
		int fd = fence_check_change(filesystem, request, NULL);
		if (fd == 0)
			fd = reach_open_at(request, directory_fd, name, flags, caller_creation_mode(request, mode));
		fd = entry_explain_refusal(request, directory_fd, name, fd, &refusals);
		bool raced = fd == -EAGAIN || (filesystem->recipe.remote && (fd == -ENOENT || fd == -ESTALE)) ||
			     (fd == -EEXIST && !(flags & O_EXCL));
		if (!raced || races == RACES_FOR_A_NAME)
			return fd == -ELOOP || fd == -ENXIO ? -ESTALE : fd;
	}
}

static int create_handle(fuse_req_t request, struct finding *finding, int flags, mode_t mode, struct handle *handle)
{
	struct filesystem *filesystem = filesystem_of(request);
	struct reach directory;
	handle->flags = recipe_open_flags(&filesystem->recipe, flags);
	int r = reach_for(request, finding->parent, &directory);
	if (r == 0)
		r = handle->fd = create_file(request, directory.fd, finding->name,
					     handle->flags | O_CREAT | (flags & (O_EXCL | O_TRUNC)), mode & ALLPERMS);
	reach_end(filesystem, &directory);
	if (r >= 0)
		r = recipe_identify(&filesystem->recipe, handle->fd, &finding->attributes);
	return r == 0 && !S_ISREG(finding->attributes.stat.st_mode) ? -ESTALE : r;
}

static void on_create(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode, struct fuse_file_info *info)
{
	struct filesystem *filesystem = filesystem_of(request);
	struct finding finding = entry_begin(filesystem, node_of(filesystem, parent), name);
	finding.bindings = UINT64_MAX; /* nothing can overtake it while the kernel has the directory locked */
	struct handle *handle;
	struct fuse_entry_param entry = { 0 };
	retry_take(request, NULL, 0, &handle);
	int r = entry_is_hidden(filesystem, finding.parent, name) ? -EPERM
								  : handle_reserve(filesystem, request, &handle);
	if (r == 0)
		r = create_handle(request, &finding, info->flags, mode, handle);
	if (r == 0)
		r = entry_record(filesystem, &finding, -1, &entry);
	if (r < 0) {
		handle_unref(filesystem, handle);
		reply_status(request, r);
		return;
	}
	struct node *node = node_of(filesystem, entry.ino);
	handle_attach(filesystem, handle, node);
	begin_use(request, handle, &entry.attr, info);
	if (fuse_reply_create(request, &entry, info) != 0) {
		end_use(filesystem, handle, false);
		node_unref(filesystem, node);
	}
}

static void on_flush(fuse_req_t request, fuse_ino_t ino, struct fuse_file_info *info)
{
	struct handle *handle = handle_of(info);
	handle->flushed = true;
	locks_flush(request, info, dirty_publish_handle(filesystem_of(request), handle));
}

static void on_release(fuse_req_t request, fuse_ino_t ino, struct fuse_file_info *info)
{
	end_use(filesystem_of(request), handle_of(info), true);
	reply_status(request, 0);
}

void open_release_all(struct filesystem *filesystem)
{
	retries_sweep(filesystem, true);
	for (struct handle *handle; (handle = handle_any(filesystem));) {
		handle_unref(filesystem, handle);
		if (S_ISREG(handle->node->type))
			end_use(filesystem, handle, false);
		else
			handle_unref(filesystem, handle);
	}
}

void open_operations(struct fuse_lowlevel_ops *operations)
{
	operations->open = on_open;
	operations->create = on_create;
	operations->flush = on_flush;
	operations->release = on_release;
}
