/* Opening and closing regular files. */
#include "fs/ops/open.h"
#include "core/container_of.h"
#include "fs/backing/credentials.h"
#include "fs/backing/descriptor.h"
#include "fs/cache/blocks.h"
#include "fs/cache/coherent.h"
#include "fs/cache/dirty.h"
#include "fs/cache/gather.h"
#include "fs/cache/kernel.h"
#include "fs/cache/own_mount.h"
#include "fs/cache/pages.h"
#include "fs/locks/onehost.h"
#include "fs/locks/token.h"
#include "fs/ops/change.h"
#include "fs/ops/operations.h"
#include "fs/ops/request.h"
#include "fs/ops/truncate.h"
#include "fs/tree/opening.h"
#include "fs/tree/successor.h"
#include "support/log.h"

#include <fcntl.h>
#include <unistd.h>

enum { OPEN_TO_EXECUTE = 0x20 /* the kernel's FMODE_EXEC */ };

/* The name may be gone by the time that a mapping is written back. If this fails, the write-back tries again. */
static void prepare_write_back(struct filesystem *filesystem, struct handle *handle)
{
	bool appends_and_maps = (handle->flags & (O_ACCMODE | O_APPEND)) == (O_RDWR | O_APPEND);
	if (appends_and_maps && !filesystem->policy.has_identity)
		handle->in_place_fd = descriptor_open(NULL, handle->fd, "", handle->flags & ~O_APPEND, 0);
}

void open_end_use(struct filesystem *filesystem, struct handle *handle, bool opened)
{
	if (handle_locks_of(handle)->holder)
		gather_send(&filesystem->cache); /* while the fence still knows of a lock that it has lost */
	locks_release(filesystem->locks, handle);
	int r = dirty_publish_and_report(&filesystem->cache, handle);
	if (r < 0)
		log_error("data written after a file was closed did not reach the backing: %s", strerror(-r));
	pages_close(&filesystem->cache, handle, opened);
	token_close(filesystem->locks, handle->node, handle_locks_of(handle)->token);
	handle_unref(&filesystem->tree, handle);
}

int open_begin_use(fuse_req_t request, struct handle *handle, const struct stat *attributes, bool is_created,
		   struct fuse_file_info *info)
{
	struct filesystem *filesystem = filesystem_of(request);
	int r = locks_open(filesystem->locks, handle, fuse_req_ctx(request)->pid);
	if (r < 0) {
		handle_unref(&filesystem->tree, handle);
		return r;
	}
	prepare_write_back(filesystem, handle);
	successor_catch_up(&filesystem->tree, handle);
	dirty_open(handle);
	pages_open(&filesystem->cache, handle, attributes, info);
	if (blocks_may_hide_stores(handle->node, attributes))
		kernel_drop_attributes(&filesystem->cache, handle->node);
	info->fh = (uintptr_t)handle;
	r = onehost_after_open(filesystem->locks, request, handle, is_created);
	if (r < 0)
		open_end_use(filesystem, handle, false);
	return r;
}

/* A program need not be readable by whoever may run it. */
static int open_program(fuse_req_t request, struct node *node, int flags)
{
	AUTO_BACKING_FD(program);
	int r = request_resolve(request, node, &program);
	if (r < 0)
		return r;
	r = caller_assume(request);
	if (r < 0)
		return r;
	caller_borrow_for(program.fd, "", LOAN_MODES);
	r = or_errno(faccessat(program.fd, "", X_OK, AT_EACCESS | AT_EMPTY_PATH));
	caller_resume();
	if (r < 0)
		return r;
	return descriptor_open(NULL, program.fd, "", flags, 0);
}

/* An open that comes again with no lookup in between came through /proc/PID/fd. */
static int open_nameless(fuse_req_t request, struct node *node, int flags)
{
	struct tree *tree = &filesystem_of(request)->tree;
	struct handle *other = handle_latest(tree, node);
	if (!other)
		return -ENOENT;
	int r = resolve_credit_group(tree, request, node, other->fd);
	int fd = r < 0 ? r : descriptor_open(request, other->fd, "", flags, 0);
	handle_unref(tree, other);
	return fd;
}

static bool name_has_changed(int result)
{
	return result == -ENOENT || result == -ESTALE;
}

/* The comparison and the attachment share a turn, so that two files never get one node. */
static int attach_if_same_file(struct tree *tree, struct node *node, struct handle *handle,
			       struct attributes *ret_attributes)
{
	AUTO_TURN(turn);
	successor_take_turn(tree, &turn, node, &turn);
	int r = successor_compare(tree, node, handle, ret_attributes);
	if (r == 0)
		handle_attach(tree, handle, node);
	return r;
}

static int open_and_attach(fuse_req_t request, struct node *node, int flags, bool is_retry, struct handle *handle,
			   struct attributes *ret_attributes)
{
	struct filesystem *filesystem = filesystem_of(request);
	const struct policy *policy = &filesystem->policy;
	struct tree *tree = &filesystem->tree;
	handle->flags = policy_open_flags(policy, flags);
	int resolving = handle->flags | opening_take(tree, request, node);
	handle->fd = resolve_open(tree, request, node, resolving, policy->shares_inodes ? NULL : ret_attributes);
	bool has_attributes = handle->fd >= 0;
	if (handle->fd == -EACCES && (flags & OPEN_TO_EXECUTE) && caller_is_foreign(request))
		handle->fd = open_program(request, node, handle->flags);
	else if (name_has_changed(handle->fd) && is_retry)
		handle->fd = open_nameless(request, node, handle->flags);
	if (handle->fd < 0)
		return handle->fd;
	if (policy->shares_inodes)
		return attach_if_same_file(tree, node, handle, ret_attributes);
	int r = has_attributes ? 0 : policy_identify(policy, handle->fd, ret_attributes);
	if (r == 0)
		handle_attach(tree, handle, node);
	return r;
}

static int identify_kept(struct filesystem *filesystem, struct handle *handle, struct attributes *ret_attributes)
{
	if (filesystem->policy.shares_inodes)
		return successor_stat(&filesystem->tree, handle, ret_attributes);
	return policy_identify(&filesystem->policy, handle->fd, ret_attributes);
}

/* `handle` is one whose open has failed, or has led to another file. */
static bool attach_as_copy(struct tree *tree, struct handle *handle, const struct handle *original)
{
	descriptor_done(&handle->fd);
	handle->fd = fcntl(original->fd, F_DUPFD_CLOEXEC, 0);
	if (handle->fd < 0)
		return false;
	handle->flags = original->flags;
	handle->epoch = original->epoch;
	handle->opened_ms = original->opened_ms;
	handle->trust = original->trust;
	handle_attach(tree, handle, original->node);
	return true;
}

/* Readers share the kept file. A writer takes it, as sshfs tells of a failed write only at the next close of any copy.
 * Returns whether `*handle` is attached now. */
static bool fall_back_on_kept(fuse_req_t request, struct node *node, int flags, struct handle **handle)
{
	struct tree *tree = &filesystem_of(request)->tree;
	bool may_write = (flags & O_ACCMODE) != O_RDONLY;
	struct handle *kept = retry_find_kept(request, node, flags, may_write);
	if (!kept)
		return false;
	if (may_write) {
		handle_unref(tree, *handle);
		*handle = kept;
		return true;
	}
	bool is_attached = attach_as_copy(tree, *handle, kept);
	handle_unref(tree, kept);
	return is_attached;
}

/* Gives an attached handle. After a failure too, the caller drops the handle that it got, if any. */
static int obtain_handle(fuse_req_t request, struct node *node, int flags, struct handle **ret_handle,
			 struct attributes *ret_attributes)
{
	struct filesystem *filesystem = filesystem_of(request);
	bool needs_retry = retry_is_needed(request, node);
	bool is_retry = retry_take(request, node, flags, ret_handle);
	if (*ret_handle)
		return identify_kept(filesystem, *ret_handle, ret_attributes);
	int r = handle_reserve(&filesystem->tree, fuse_req_ctx(request)->uid, ret_handle);
	if (r < 0)
		return r;
	r = needs_retry ? -ESTALE : open_and_attach(request, node, flags, is_retry, *ret_handle, ret_attributes);
	bool is_surely_retry = is_retry && fuse_req_ctx(request)->pid != 0;
	if (!name_has_changed(r) || is_surely_retry)
		return r;
	retry_expect(request, node, flags);
	if (is_retry && fall_back_on_kept(request, node, flags, ret_handle))
		return identify_kept(filesystem, *ret_handle, ret_attributes);
	return -ESTALE;
}

/* Only now is it certain which file the name leads to. */
static int truncate_on_open(fuse_req_t request, struct handle *handle)
{
	AUTO_TRUNCATION(truncation);
	int r = truncation_begin(&truncation, request, handle->node, handle->fd, true);
	if (r < 0)
		return r;
	r = change_begin_on(request, NULL, handle->node);
	if (r < 0)
		return r;
	caller_borrow_for(handle->fd, "", LOAN_ALL);
	bool is_read_only = (handle->flags & O_ACCMODE) == O_RDONLY;
	r = or_errno(is_read_only ? truncate(descriptor_path(handle->fd).text, 0) : ftruncate(handle->fd, 0));
	change_end(request);
	if (r < 0)
		return r;
	truncation_note_size(&truncation, 0);
	locks_note_changed_file(filesystem_of(request)->locks, handle->node);
	return 0;
}

/* See fs/cache/recall.h. It has no handle, as the backing might not let the daemon itself read the file. */
static void open_probe(fuse_req_t request, struct fuse_file_info *info)
{
	info->fh = 0;
	info->keep_cache = true;
	info->noflush = true;
	fuse_reply_open(request, info);
}

static void on_open(fuse_req_t request, fuse_ino_t ino, struct fuse_file_info *info)
{
	struct filesystem *filesystem = filesystem_of(request);
	struct node *node = request_node(request, ino);
	if (is_coherent(node) && own_mount_is_caller(request)) {
		open_probe(request, info);
		return;
	}
	struct handle *handle;
	struct attributes attributes;
	gather_send_file(&filesystem->cache, node);
	uint64_t generation = filesystem->cache.generation;
	int r = obtain_handle(request, node, info->flags, &handle, &attributes);
	if (r == 0 && (info->flags & O_TRUNC))
		r = truncate_on_open(request, handle);
	if (r < 0) {
		handle_unref(&filesystem->tree, handle);
		reply_status(request, r);
		return;
	}
	struct stat known;
	node_recall(&filesystem->tree, node, &known);
	/* The kernel may have the size of a file that came before or after this one. */
	bool may_be_mistaken = filesystem->policy.shares_inodes && node->kernel_size != attributes.stat.st_size;
	if (may_be_mistaken || attributes_differ(&known, &attributes.stat) || node->privileged)
		kernel_drop_attributes(&filesystem->cache, node);
	if (filesystem->policy.shares_inodes)
		cache_note_refreshed(handle, generation);
	r = open_begin_use(request, handle, &attributes.stat, false, info);
	if (r < 0)
		reply_status(request, r);
	else if (fuse_reply_open(request, info) != 0)
		open_end_use(filesystem, handle, false);
}

static void on_flush(fuse_req_t request, fuse_ino_t ino, struct fuse_file_info *info)
{
	struct filesystem *filesystem = filesystem_of(request);
	struct handle *handle = handle_of(info);
	if (!handle) { /* a probe, before Linux 5.16 */
		reply_status(request, 0);
		return;
	}
	handle->flushed = true;
	locks_flush(filesystem->locks, request, info, dirty_publish_and_report(&filesystem->cache, handle));
}

static void release(fuse_req_t request, struct handle *handle)
{
	open_end_use(filesystem_of(request), handle, true);
	reply_status(request, 0);
}

struct release_job {
	struct job job;
	fuse_req_t request;
	struct handle *handle;
};

static void run_release(struct job *job)
{
	struct release_job *work = CONTAINER_OF(job, struct release_job, job);
	release(work->request, work->handle);
	free(work);
}

/* It cannot fail, so with no memory for a job it runs here. */
static void on_release(fuse_req_t request, fuse_ino_t ino, struct fuse_file_info *info)
{
	struct handle *handle = handle_of(info);
	if (!handle) { /* a probe */
		reply_status(request, 0);
		return;
	}
	bool may_wait_for_kernel = handle_locks_of(handle)->holder && pages_may_be_dirty(handle->node);
	struct release_job *work = may_wait_for_kernel ? malloc(sizeof *work) : NULL;
	if (!work) {
		release(request, handle);
		return;
	}
	*work = (struct release_job){ .job.run = run_release, .request = request, .handle = handle };
	kernel_run(&filesystem_of(request)->cache, &work->job);
}

void open_release_all(struct filesystem *filesystem)
{
	struct tree *tree = &filesystem->tree;
	retries_sweep(filesystem, true);
	for (struct handle *handle; (handle = handle_any(tree));) {
		handle_unref(tree, handle); /* the kernel's reference is left */
		if (S_ISREG(handle->node->type))
			open_end_use(filesystem, handle, false);
		else
			handle_unref(tree, handle);
	}
}

void open_operations(struct fuse_lowlevel_ops *operations)
{
	operations->open = on_open;
	create_operations(operations);
	operations->flush = on_flush;
	operations->release = on_release;
}
