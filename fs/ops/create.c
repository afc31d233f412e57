/* Creating regular files, with a name or with O_TMPFILE. */
#include "fs/backing/credentials.h"
#include "fs/backing/descriptor.h"
#include "fs/ops/change.h"
#include "fs/ops/dirsync.h"
#include "fs/ops/entry.h"
#include "fs/ops/open.h"
#include "fs/ops/operations.h"

#include <fcntl.h>
#include <stdio.h>

enum { RACES_FOR_A_NAME = 64 };

/* Another host may remove the name between the two calls, which gives ENOENT. */
static int create_or_else_open(int directory_fd, const char *name, int flags, mode_t mode)
{
	int fd = descriptor_open(NULL, directory_fd, name, flags | O_EXCL, mode);
	if (fd != -EEXIST || (flags & O_EXCL))
		return fd;
	return descriptor_open(NULL, directory_fd, name, flags & ~O_CREAT, 0);
}

static int create_once(fuse_req_t request, int directory_fd, const char *name, int flags, mode_t mode)
{
	int r = change_begin(request, NULL);
	if (r < 0)
		return r;
	if (flags & O_EXCL)
		caller_borrow_for(directory_fd, "", LOAN_ALL);
	mode = caller_creation_mode(request, mode);
	const struct policy *policy = &filesystem_of(request)->policy;
	int fd = policy->creates_only_exclusively ? create_or_else_open(directory_fd, name, flags, mode)
						  : descriptor_open(NULL, directory_fd, name, flags, mode);
	change_end(request);
	return fd;
}

/* The name was missing a moment ago, but other hosts may be creating and removing it. */
static int create_file(fuse_req_t request, int directory_fd, const struct finding *place, int flags, mode_t mode)
{
	const char *name = place->name;
	const struct policy *policy = &filesystem_of(request)->policy;
	unsigned refusals = 0;
	for (unsigned races = 0;; races++) {
		int fd = create_once(request, directory_fd, name, flags, mode);
		fd = entry_explain_refusal(request, directory_fd, name, fd, &refusals);
		bool may_open_it_now = fd == -EEXIST && !(flags & O_EXCL);
		bool raced = fd == -EAGAIN || may_open_it_now || policy->may_have_raced(fd);
		if (!raced || races == RACES_FOR_A_NAME) {
			bool is_other_type = fd == -ELOOP || fd == -ENXIO;
			return is_other_type ? -ESTALE : fd;
		}
		int r = entry_prepare_retry(request, place->parent, directory_fd, name);
		if (r < 0)
			return r;
	}
}

/* What the caller is lent for the directory must not open a file that another host has just put there. If it needs a
 * loan for that file, ESTALE makes the kernel look the file up and check it. */
static int create_on_loan(fuse_req_t request, int directory_fd, const struct finding *place, int flags, mode_t mode)
{
	int fd = create_file(request, directory_fd, place, flags | O_EXCL, mode);
	if (fd != -EEXIST || (flags & O_EXCL))
		return fd;
	caller_drop_credit(request);
	fd = create_file(request, directory_fd, place, flags, mode);
	return fd == -EACCES ? -ESTALE : fd;
}

/* Another host may have made the file since the lookup, and truncating a coherent one takes its token. A create cannot
 * wait for that, as it has the directory locked. Returns 1, 0 or -ENOMEM. */
static int must_not_truncate(struct filesystem *filesystem, const struct finding *place, int flags)
{
	if ((flags & (O_TRUNC | O_EXCL)) != O_TRUNC)
		return 0;
	char *path = node_child_volume_path(&filesystem->tree, place->parent, place->name);
	if (!path)
		return -ENOMEM;
	bool is_coherent = sharing_is_coherent(sharing_of_path(filesystem->config, path));
	free(path);
	return is_coherent;
}

/* After a failure too, the caller drops the handle that it got, if any. */
static int create_handle(fuse_req_t request, struct finding *finding, int flags, mode_t mode,
			 struct handle **ret_handle)
{
	struct filesystem *filesystem = filesystem_of(request);
	(void)retry_take(request, NULL, 0, ret_handle);
	int r = detour_offer(request, finding->parent);
	if (r < 0)
		return r;
	AUTO_BACKING_FD(directory);
	r = entry_resolve_parent(request, finding->parent, finding->name, &directory);
	if (r < 0)
		return r;
	int skips_truncation = must_not_truncate(filesystem, finding, flags);
	if (skips_truncation < 0)
		return skips_truncation;
	r = handle_reserve(&filesystem->tree, fuse_req_ctx(request)->uid, ret_handle);
	if (r < 0)
		return r;

	struct handle *handle = *ret_handle;
	handle->flags = policy_open_flags(&filesystem->policy, flags);
	int creation_flags = handle->flags | O_CREAT | (flags & (skips_truncation ? 0 : O_EXCL | O_TRUNC));
	if (caller_relies_on_loans(request))
		handle->fd = create_on_loan(request, directory.fd, finding, creation_flags, mode & ALLPERMS);
	else
		handle->fd = create_file(request, directory.fd, finding, creation_flags, mode & ALLPERMS);
	if (handle->fd < 0)
		return handle->fd;
	r = dirsync_after_change(request, directory.fd);
	if (r < 0)
		return r;
	r = policy_identify(&filesystem->policy, handle->fd, &finding->attributes);
	if (r < 0)
		return r;
	/* ESTALE makes the kernel look the name up again, and open what it finds. */
	bool needs_truncation = skips_truncation && finding->attributes.stat.st_size > 0;
	return S_ISREG(finding->attributes.stat.st_mode) && !needs_truncation ? 0 : -ESTALE;
}

static void reply_created(fuse_req_t request, struct handle *handle, const struct fuse_entry_param *entry,
			  struct fuse_file_info *info)
{
	struct filesystem *filesystem = filesystem_of(request);
	struct node *node = handle->node;
	int r = open_begin_use(request, handle, &entry->attr, true, info);
	if (r < 0) {
		reply_status(request, r);
		node_unref(&filesystem->tree, node);
	} else if (fuse_reply_create(request, entry, info) != 0) {
		open_end_use(filesystem, handle, false);
		node_unref(&filesystem->tree, node);
	}
}

static void serve_create(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode,
			 struct fuse_file_info *info)
{
	struct filesystem *filesystem = filesystem_of(request);
	struct tree *tree = &filesystem->tree;
	struct finding finding = entry_begin_creation(filesystem, request_node(request, parent), name);
	struct handle *handle = NULL;
	struct fuse_entry_param entry = { 0 };
	int r = create_handle(request, &finding, info->flags, mode, &handle);
	if (r == 0)
		r = entry_record(request, &finding, &entry);
	if (r < 0) {
		handle_unref(tree, handle);
		reply_status(request, r);
		return;
	}
	handle_attach(tree, handle, node_of(tree, entry.ino));
	bool may_have_truncated = (info->flags & (O_TRUNC | O_EXCL)) == O_TRUNC; /* another host's new file */
	if (may_have_truncated)
		locks_note_changed_file(filesystem->locks, handle->node);
	bool is_empty = entry.attr.st_size == 0; /* so nothing that the backing has cached can be too long */
	if (filesystem->policy.shares_inodes && is_empty)
		cache_note_refreshed(handle, finding.generation);
	reply_created(request, handle, &entry, info);
}

/* After a failure too, the caller drops the handle that it got, if any. */
static int create_unnamed(fuse_req_t request, struct finding *finding, int flags, mode_t mode,
			  struct handle **ret_handle)
{
	struct filesystem *filesystem = filesystem_of(request);
	/* A lock that was taken before linkat(2) would not be under the key of the new name. */
	if (filesystem->config->keys == KEYS_PATH)
		return -EOPNOTSUPP;
	AUTO_BACKING_FD(directory);
	int r = request_resolve(request, finding->parent, &directory);
	if (r < 0)
		return r;
	r = handle_reserve(&filesystem->tree, fuse_req_ctx(request)->uid, ret_handle);
	if (r < 0)
		return r;

	struct handle *handle = *ret_handle;
	handle->flags = policy_open_flags(&filesystem->policy, flags);
	r = change_begin(request, NULL);
	if (r < 0)
		return r;
	caller_borrow_for(directory.fd, "", LOAN_ALL);
	int creation_flags = handle->flags | O_TMPFILE | (flags & O_EXCL);
	handle->fd = descriptor_open(NULL, directory.fd, ".", creation_flags, caller_creation_mode(request, mode));
	change_end(request);
	if (handle->fd < 0)
		return handle->fd;
	return policy_identify(&filesystem->policy, handle->fd, &finding->attributes);
}

/* Logs and the status show a file by its last name, so it gets one for a moment, which no real file can have. */
static void serve_tmpfile(fuse_req_t request, fuse_ino_t parent, mode_t mode, struct fuse_file_info *info)
{
	static atomic_ullong count;
	struct filesystem *filesystem = filesystem_of(request);
	struct tree *tree = &filesystem->tree;
	char name[sizeof "O_TMPFILE/18446744073709551615"];
	snprintf(name, sizeof name, "O_TMPFILE/%llu", ++count);
	struct finding finding = entry_begin_creation(filesystem, request_node(request, parent), name);
	struct handle *handle = NULL;
	struct node *node = NULL;
	bool known;
	int r = create_unnamed(request, &finding, info->flags, mode & ALLPERMS, &handle);
	if (r == 0)
		r = node_link(tree, &finding, &node, &known);
	if (r < 0) {
		handle_unref(tree, handle);
		reply_status(request, r);
		return;
	}
	handle_attach(tree, handle, node);
	node_unlink(tree, finding.parent, name, true);
	struct fuse_entry_param entry = { .ino = node_id(tree, node), .attr = finding.attributes.stat };
	node_present(tree, node, &entry.attr);
	entry.attr.st_nlink = 1; /* the kernel's d_tmpfile takes one away */
	reply_created(request, handle, &entry, info);
}

static void on_create(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode, struct fuse_file_info *info)
{
	if (request_origin() == ORIGIN_TMPFILE)
		serve_tmpfile(request, parent, mode, info);
	else
		serve_create(request, parent, name, mode, info);
}

void create_operations(struct fuse_lowlevel_ops *operations)
{
	operations->create = on_create;
}
