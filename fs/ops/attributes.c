/* Reading and changing what a file's inode holds. */
#include "fs/backing/credentials.h"
#include "fs/locks/fence.h"
#include "fs/ops/filesystem.h"
#include "fs/ops/operations.h"
#include "fs/tree/resolve.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/statvfs.h>
#include <unistd.h>

/* The kernel asks about a file that has no name and is not open if it is a working directory or held by O_PATH, or if
 * it has yet to learn that another host replaced it. It gets the last answer again, as the file must not look missing.
 * If the name leads nowhere, ESTALE makes it look the path up again. */
static int find_attributes(fuse_req_t request, struct node *node, struct attributes *ret_attributes, bool *ret_fresh)
{
	struct filesystem *filesystem = filesystem_of(request);
	bool had_name = node_has_name(filesystem, node);
	struct reach reach;
	int r = reach_node(filesystem, request, node, &reach, ret_attributes);
	reach_end(filesystem, &reach);
	*ret_fresh = r == 0;
	if (r != -ENOENT && r != -ESTALE)
		return r;
	if (had_name && (r == -ENOENT || S_ISDIR(node->type)))
		return -ESTALE;
	node_recall(filesystem, node, &ret_attributes->stat);
	ret_attributes->stat.st_nlink = had_name ? ret_attributes->stat.st_nlink : 0;
	return 0;
}

static void reply_attributes(fuse_req_t request, struct node *node, bool for_io)
{
	struct filesystem *filesystem = filesystem_of(request);
	uint64_t generation = coherence_generation(filesystem);
	struct attributes attributes;
	bool fresh;
	int r = find_attributes(request, node, &attributes, &fresh);
	if (r < 0) {
		reply_status(request, r);
		return;
	}
	node_present(filesystem, node, &attributes.stat);
	double timeout = fresh ? promise_attributes(filesystem, node, generation) : 0;
	if (for_io && S_ISREG(node->type))
		coherence_reply_size(request, node, &attributes.stat, timeout);
	else
		fuse_reply_attr(request, &attributes.stat, timeout);
}

static void on_getattr(fuse_req_t request, fuse_ino_t ino, struct fuse_file_info *info)
{
	reply_attributes(request, node_of(filesystem_of(request), ino), info != NULL);
}

static struct timespec time_to_set(int changes, int given, int now, struct timespec value)
{
	if (changes & now)
		return (struct timespec){ .tv_nsec = UTIME_NOW };
	return changes & given ? value : (struct timespec){ .tv_nsec = UTIME_OMIT };
}

static int set_times(int fd, bool is_open, const struct stat *wanted, int changes)
{
	struct timespec times[] = {
		time_to_set(changes, FUSE_SET_ATTR_ATIME, FUSE_SET_ATTR_ATIME_NOW, wanted->st_atim),
		time_to_set(changes, FUSE_SET_ATTR_MTIME, FUSE_SET_ATTR_MTIME_NOW, wanted->st_mtim),
	};
	return is_open ? futimens(fd, times) : utimensat(AT_FDCWD, descriptor_path(fd).text, times, 0);
}

/* Only the caller's own descriptor says that it may truncate. Returns 0 or -1. */
static int apply(const struct reach *file, bool is_callers, const struct stat *wanted, int changes)
{
	uid_t uid = changes & FUSE_SET_ATTR_UID ? wanted->st_uid : (uid_t)-1;
	gid_t gid = changes & FUSE_SET_ATTR_GID ? wanted->st_gid : (gid_t)-1;
	int fd = file->fd, r = 0;
	if (changes & (FUSE_SET_ATTR_UID | FUSE_SET_ATTR_GID))
		r = fchownat(fd, "", uid, gid, AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW);
	if (r == 0 && (changes & FUSE_SET_ATTR_MODE))
		r = file->handle ? fchmod(fd, wanted->st_mode) : chmod(descriptor_path(fd).text, wanted->st_mode);
	if (r == 0 && (changes & FUSE_SET_ATTR_SIZE))
		r = is_callers ? ftruncate(fd, wanted->st_size) : truncate(descriptor_path(fd).text, wanted->st_size);
	/* Truncating has set the time already, and setting it again would need the owner's rights. */
	if (r == 0 && (changes & (FUSE_SET_ATTR_ATIME | FUSE_SET_ATTR_MTIME)) && !(changes & FUSE_SET_ATTR_SIZE))
		r = set_times(fd, file->handle, wanted, changes);
	return r;
}

static int change_attributes(fuse_req_t request, struct node *node, struct handle *own, const struct stat *wanted,
			     int changes)
{
	struct filesystem *filesystem = filesystem_of(request);
	struct reach file = { .fd = own ? own->fd : -1, .handle = own };
	int r = own ? 0 : reach_for(request, node, &file);
	if (own)
		handle_ref(own);
	if (r == 0)
		r = fence_check_change(filesystem, request, own);
	if (r == 0)
		r = caller_assume(request);
	if (r == 0)
		r = or_errno(apply(&file, own, wanted, changes));
	caller_resume();
	reach_end(filesystem, &file);
	if (r == 0 && (changes & FUSE_SET_ATTR_SIZE))
		node->pages.size = wanted->st_size;
	return r;
}

static void on_setattr(fuse_req_t request, fuse_ino_t ino, struct stat *wanted, int changes,
		       struct fuse_file_info *info)
{
	struct node *node = node_of(filesystem_of(request), ino);
	wanted->st_mode = caller_allowed_mode(request, wanted->st_mode) & ALLPERMS;
	int r = change_attributes(request, node, info ? handle_of(info) : NULL, wanted, changes);
	if (r < 0)
		reply_status(request, r);
	else
		reply_attributes(request, node, false);
}

/* Only a mount for one user gets this request; otherwise the kernel decides. */
static void on_access(fuse_req_t request, fuse_ino_t ino, int mask)
{
	struct filesystem *filesystem = filesystem_of(request);
	struct reach file;
	int r = reach_for(request, node_of(filesystem, ino), &file);
	if (r == 0)
		r = or_errno(faccessat(file.fd, "", mask, AT_EACCESS | AT_EMPTY_PATH));
	reach_end(filesystem, &file);
	reply_status(request, r);
}

static void on_readlink(fuse_req_t request, fuse_ino_t ino)
{
	struct filesystem *filesystem = filesystem_of(request);
	char target[PATH_MAX + 1];
	struct reach link;
	ssize_t r = reach_for(request, node_of(filesystem, ino), &link);
	if (r == 0)
		r = or_errno(readlinkat(link.fd, "", target, sizeof target));
	reach_end(filesystem, &link);
	if (r < 0 || r == sizeof target) {
		reply_status(request, r < 0 ? (int)r : -ENAMETOOLONG);
		return;
	}
	target[r] = '\0';
	fuse_reply_readlink(request, target);
}

static void on_statfs(fuse_req_t request, fuse_ino_t ino)
{
	struct filesystem *filesystem = filesystem_of(request);
	struct reach file;
	struct statvfs space;
	bool reached = reach_for(request, node_of(filesystem, ino), &file) == 0;
	int r = or_errno(fstatvfs(reached ? file.fd : filesystem->config->backing_fd, &space));
	reach_end(filesystem, &file);
	if (r < 0)
		reply_status(request, r);
	else
		fuse_reply_statfs(request, &space);
}

void attribute_operations(struct fuse_lowlevel_ops *operations)
{
	operations->getattr = on_getattr;
	operations->setattr = on_setattr;
	operations->access = on_access;
	operations->readlink = on_readlink;
	operations->statfs = on_statfs;
}
