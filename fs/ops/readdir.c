/* Reading directories. The kernel caches no listing. */
#include "fs/backing/credentials.h"
#include "fs/backing/descriptor.h"
#include "fs/cache/listing.h"
#include "fs/locks/directories.h"
#include "fs/ops/entry.h"
#include "fs/ops/operations.h"
#include "fs/tree/relocate.h"
#include "support/clock.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdalign.h>
#include <unistd.h>

enum { LISTING_FLAGS = O_RDONLY | O_DIRECTORY | O_CLOEXEC, BATCH_BYTES = 16 * 1024, JUST_LISTED_MS = 20 };

/* The kernel sends one request at a time for an open directory. */
struct listing {
	off_t offset; /* of the next entry */
	size_t next, end;
	alignas(struct dirent64) char batch[BATCH_BYTES];
};

static int open_directory(fuse_req_t request, struct node *node, struct handle **ret_handle)
{
	struct tree *tree = &filesystem_of(request)->tree;
	struct handle *handle;
	int r = handle_reserve(tree, fuse_req_ctx(request)->uid, &handle);
	if (r < 0)
		return r;
	int fd = resolve_open(tree, request, node, LISTING_FLAGS, NULL);
	if (fd < 0) {
		handle_unref(tree, handle);
		/* With no identity, the node may have lost a name that the kernel still has. */
		bool may_have_successor = node_has_name(tree, node) || !tree->setup.policy->has_identity;
		return fd == -ENOENT && may_have_successor ? -ESTALE : fd;
	}
	handle->fd = fd;
	handle_attach(tree, handle, node);
	listing_open(&filesystem_of(request)->cache, handle);
	*ret_handle = handle;
	return 0;
}

static void close_directory(struct filesystem *filesystem, struct handle *handle)
{
	directories_note_close(filesystem->locks, handle);
	handle_unref(&filesystem->tree, handle);
}

static void on_opendir(fuse_req_t request, fuse_ino_t ino, struct fuse_file_info *info)
{
	struct filesystem *filesystem = filesystem_of(request);
	struct handle *handle = NULL;
	int r = open_directory(request, request_node(request, ino), &handle);
	if (r < 0) {
		reply_status(request, r);
		return;
	}
	info->fh = (uintptr_t)handle;
	directories_note_open(filesystem->locks, handle);
	if (fuse_reply_open(request, info) != 0)
		close_directory(filesystem, handle);
}

static void on_releasedir(fuse_req_t request, fuse_ino_t ino, struct fuse_file_info *info)
{
	close_directory(filesystem_of(request), handle_of(info));
	reply_status(request, 0);
}

/* sshfs cannot rewind, and the NFS client keeps a listing while the directory's time looks unchanged. */
static int restart_remote(fuse_req_t request, struct handle *handle, bool was_read)
{
	struct tree *tree = &filesystem_of(request)->tree;
	if (!tree->setup.policy->has_identity && !node_has_name(tree, handle->node) &&
	    !node_was_unlinked(tree, handle->node))
		return -ESTALE;
	if (!was_read && listing_is_current(&filesystem_of(request)->cache, handle))
		return 0;
	if (was_read) {
		int r = resolve_credit_group(tree, request, handle->node, handle->fd);
		int fd = r < 0 ? r : descriptor_open(request, handle->fd, "", LISTING_FLAGS, 0);
		r = fd < 0 ? fd : or_errno(dup3(fd, handle->fd, O_CLOEXEC));
		if (fd >= 0)
			close(fd);
		if (r < 0)
			return r;
	}
	return -posix_fadvise(handle->fd, 0, 0, POSIX_FADV_DONTNEED);
}

static int seek(fuse_req_t request, struct handle *handle, off_t offset)
{
	bool was_read = handle->listing;
	if (was_read && offset != 0 && offset == handle->listing->offset)
		return 0;
	if (!was_read && !(handle->listing = malloc(sizeof *handle->listing)))
		return -ENOMEM;
	struct listing *listing = handle->listing;
	listing->offset = -1;
	listing->next = listing->end = 0;
	int r = 0;
	if (offset == 0 && filesystem_of(request)->policy.is_remote)
		r = restart_remote(request, handle, was_read);
	else if ((was_read || offset != 0) && lseek(handle->fd, offset, SEEK_SET) < 0)
		r = -errno;
	if (r == 0)
		listing->offset = offset;
	return r;
}

/* Returns 1, 0 at the end, or -errno. */
static int peek(struct handle *handle, struct dirent64 **ret_entry)
{
	struct listing *listing = handle->listing;
	if (listing->next == listing->end) {
		ssize_t count = getdents64(handle->fd, listing->batch, sizeof listing->batch);
		if (count <= 0)
			return or_errno(count);
		listing->next = 0;
		listing->end = count;
	}
	*ret_entry = (struct dirent64 *)(listing->batch + listing->next);
	return 1;
}

struct page {
	fuse_req_t request;
	struct handle *handle;
	bool plus;
	char *buffer;
	size_t size, used;
};

/* rm(1) lists each directory twice, the first time to see if it is empty. */
static bool was_just_cached(struct tree *tree, struct node *parent, const char *name)
{
	struct node *node = node_child(tree, parent, name);
	bool is_cached = node && clock_now_ms() - node->cached_ms < JUST_LISTED_MS;
	node_unref(tree, node);
	return is_cached;
}

/* An entry that cannot be looked up is listed without attributes. */
static void look_up(const struct page *page, const char *name, struct fuse_entry_param *entry)
{
	struct filesystem *filesystem = filesystem_of(page->request);
	if (strcmp(name, ".") == 0 || strcmp(name, "..") == 0)
		return;
	if (was_just_cached(&filesystem->tree, page->handle->node, name))
		return;
	struct finding finding = entry_begin(filesystem, page->handle->node, name);
	if (caller_assume(page->request) < 0)
		return;
	caller_borrow_for(page->handle->fd, "", LOAN_SEARCH);
	int r = filesystem->policy.stat(&filesystem->policy, page->handle->fd, name, &finding.attributes);
	caller_resume();
	if (r == 0 && entry_record(page->request, &finding, entry) == 0)
		relocate_prepare(&filesystem->tree, page->request, request_node(page->request, entry->ino),
				 page->handle->fd, name);
}

/* Returns whether it fitted. */
static bool add(struct page *page, const struct dirent64 *found)
{
	fuse_req_t request = page->request;
	const char *name = found->d_name;
	char *end = page->buffer + page->used;
	size_t room = page->size - page->used;
	size_t needed = page->plus ? fuse_add_direntry_plus(request, NULL, 0, name, NULL, 0)
				   : fuse_add_direntry(request, NULL, 0, name, NULL, 0);
	if (needed > room)
		return false;
	struct fuse_entry_param entry = {
		.attr.st_ino =
			node_listed_number(&filesystem_of(request)->tree, page->handle->node, name, found->d_ino),
		.attr.st_mode = DTTOIF(found->d_type),
	};
	if (page->plus)
		look_up(page, name, &entry);
	page->used += page->plus ? fuse_add_direntry_plus(request, end, room, name, &entry, found->d_off)
				 : fuse_add_direntry(request, end, room, name, &entry.attr, found->d_off);
	return true;
}

static void list(fuse_req_t request, size_t size, off_t offset, struct handle *handle, bool plus)
{
	struct page page = { request, handle, plus, request_scratch(), size, 0 };
	struct dirent64 *found = NULL;
	int r = size > LARGEST_TRANSFER ? -EINVAL : seek(request, handle, offset);
	while (r >= 0 && (r = peek(handle, &found)) > 0) {
		if (!entry_is_hidden(filesystem_of(request), handle->node, found->d_name) && !add(&page, found))
			break;
		handle->listing->next += found->d_reclen;
		handle->listing->offset = found->d_off;
	}
	if (r < 0 && page.used == 0)
		reply_status(request, r);
	else
		fuse_reply_buf(request, page.buffer, page.used);
}

static void on_readdir(fuse_req_t request, fuse_ino_t ino, size_t size, off_t offset, struct fuse_file_info *info)
{
	list(request, size, offset, handle_of(info), false);
}

static void on_readdirplus(fuse_req_t request, fuse_ino_t ino, size_t size, off_t offset, struct fuse_file_info *info)
{
	list(request, size, offset, handle_of(info), true);
}

void readdir_operations(struct fuse_lowlevel_ops *operations)
{
	operations->opendir = on_opendir;
	operations->readdir = on_readdir;
	operations->readdirplus = on_readdirplus;
	operations->releasedir = on_releasedir;
}
