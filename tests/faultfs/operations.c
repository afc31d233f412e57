#include "tests/faultfs/operations.h"

#include "tests/faultfs/faults.h"
#include "tests/faultfs/nodes.h"
#include "tests/faultfs/spelling.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

enum { LISTING_BYTES = 4096 };

/* Returns whether a fault has failed the request, which is then answered. */
static bool fails(fuse_req_t request, const char *call, fuse_ino_t id, const char *name)
{
	int error = faults_meet(call, node_fd(id), name);
	if (error)
		fuse_reply_err(request, error);
	return error != 0;
}

/* In these, `result` is what a system call has just returned. */
static void reply_status(fuse_req_t request, long result)
{
	fuse_reply_err(request, result < 0 ? errno : 0);
}

static void reply_bytes(fuse_req_t request, ssize_t result, const char *bytes)
{
	if (result < 0)
		fuse_reply_err(request, errno);
	else
		fuse_reply_buf(request, bytes, result);
}

static void reply_entry(fuse_req_t request, int result, fuse_ino_t parent, const char *name)
{
	struct fuse_entry_param entry;
	int r = result < 0 ? -errno : node_look_up(parent, name, &entry);
	if (r < 0)
		fuse_reply_err(request, -r);
	else
		fuse_reply_entry(request, &entry);
}

static void reply_attributes(fuse_req_t request, int result, fuse_ino_t id)
{
	struct stat attributes;
	if (result < 0 || fstat(node_fd(id), &attributes) < 0)
		fuse_reply_err(request, errno);
	else
		fuse_reply_attr(request, &attributes, 0);
}

static void reply_open(fuse_req_t request, int result, struct fuse_file_info *info)
{
	info->fh = result;
	if (result < 0)
		fuse_reply_err(request, errno);
	else
		fuse_reply_open(request, info);
}

static void reply_xattr(fuse_req_t request, ssize_t result, const char *bytes, size_t size)
{
	if (result >= 0 && size == 0)
		fuse_reply_xattr(request, result);
	else
		reply_bytes(request, result, bytes);
}

static void on_lookup(fuse_req_t request, fuse_ino_t parent, const char *name)
{
	if (!fails(request, "lookup", parent, name))
		reply_entry(request, 0, parent, name);
}

static void on_forget(fuse_req_t request, fuse_ino_t id, uint64_t lookups)
{
	node_forget(id, lookups);
	fuse_reply_none(request);
}

static void on_getattr(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
	if (!fails(request, "getattr", id, NULL))
		reply_attributes(request, 0, id);
}

static int set_attributes(int fd, const struct stat *wanted, int changes)
{
	uid_t uid = changes & FUSE_SET_ATTR_UID ? wanted->st_uid : (uid_t)-1;
	gid_t gid = changes & FUSE_SET_ATTR_GID ? wanted->st_gid : (gid_t)-1;
	struct timespec omit = { .tv_nsec = UTIME_OMIT };
	struct timespec times[] = {
		changes & FUSE_SET_ATTR_ATIME ? wanted->st_atim : omit,
		changes & FUSE_SET_ATTR_MTIME ? wanted->st_mtim : omit,
	};
	if ((changes & (FUSE_SET_ATTR_UID | FUSE_SET_ATTR_GID)) && fchownat(fd, "", uid, gid, AT_EMPTY_PATH) < 0)
		return -1;
	if ((changes & FUSE_SET_ATTR_MODE) && chmod(link_to(fd).text, wanted->st_mode) < 0)
		return -1;
	if ((changes & FUSE_SET_ATTR_SIZE) && truncate(link_to(fd).text, wanted->st_size) < 0)
		return -1;
	return utimensat(AT_FDCWD, link_to(fd).text, times, 0);
}

static void on_setattr(fuse_req_t request, fuse_ino_t id, struct stat *wanted, int changes, struct fuse_file_info *info)
{
	if (!fails(request, "setattr", id, NULL))
		reply_attributes(request, set_attributes(node_fd(id), wanted, changes), id);
}

static void on_readlink(fuse_req_t request, fuse_ino_t id)
{
	char target[PATH_MAX];
	if (!fails(request, "readlink", id, NULL))
		reply_bytes(request, readlinkat(node_fd(id), "", target, sizeof target), target);
}

static void on_mknod(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode, dev_t device)
{
	if (!fails(request, "mknod", parent, name))
		reply_entry(request, mknodat(node_fd(parent), name, mode, device), parent, name);
}

static void on_mkdir(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode)
{
	if (!fails(request, "mkdir", parent, name))
		reply_entry(request, mkdirat(node_fd(parent), name, mode), parent, name);
}

static void on_symlink(fuse_req_t request, const char *target, fuse_ino_t parent, const char *name)
{
	if (!fails(request, "symlink", parent, name))
		reply_entry(request, symlinkat(target, node_fd(parent), name), parent, name);
}

static void on_link(fuse_req_t request, fuse_ino_t id, fuse_ino_t parent, const char *name)
{
	if (fails(request, "link", parent, name))
		return;
	int result = linkat(AT_FDCWD, link_to(node_fd(id)).text, node_fd(parent), name, AT_SYMLINK_FOLLOW);
	reply_entry(request, result, parent, name);
}

static void on_unlink(fuse_req_t request, fuse_ino_t parent, const char *name)
{
	if (!fails(request, "unlink", parent, name))
		reply_status(request, unlinkat(node_fd(parent), spelling_stored(node_fd(parent), name).text, 0));
}

static void on_rmdir(fuse_req_t request, fuse_ino_t parent, const char *name)
{
	if (!fails(request, "rmdir", parent, name))
		reply_status(request,
			     unlinkat(node_fd(parent), spelling_stored(node_fd(parent), name).text, AT_REMOVEDIR));
}

static void on_rename(fuse_req_t request, fuse_ino_t from_parent, const char *from, fuse_ino_t to_parent,
		      const char *to, unsigned flags)
{
	if (fails(request, "rename", from_parent, from))
		return;
	int from_fd = node_fd(from_parent), to_fd = node_fd(to_parent);
	struct spelling source = spelling_stored(from_fd, from), target = spelling_stored(to_fd, to);
	bool changes_only_case = from_parent == to_parent && strcmp(source.text, target.text) == 0;
	reply_status(request, renameat2(from_fd, source.text, to_fd, changes_only_case ? to : target.text, flags));
}

/* O_DIRECT would need aligned buffers. */
static void on_open(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
	info->direct_io = true;
	if (!fails(request, "open", id, NULL))
		reply_open(request, open(link_to(node_fd(id)).text, info->flags & ~(O_NOFOLLOW | O_DIRECT)), info);
}

static void on_create(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode, struct fuse_file_info *info)
{
	if (fails(request, "create", parent, name))
		return;
	int fd = openat(node_fd(parent), spelling_stored(node_fd(parent), name).text,
			(info->flags | O_CREAT) & ~O_DIRECT, mode);
	if (fd < 0) {
		fuse_reply_err(request, errno);
		return;
	}
	struct fuse_entry_param entry;
	int r = node_look_up(parent, name, &entry);
	if (r < 0) {
		close(fd);
		fuse_reply_err(request, -r);
		return;
	}
	info->fh = fd;
	info->direct_io = true;
	fuse_reply_create(request, &entry, info);
}

static void on_read(fuse_req_t request, fuse_ino_t id, size_t size, off_t offset, struct fuse_file_info *info)
{
	if (fails(request, "read", id, NULL))
		return;
	char *bytes = malloc(size);
	reply_bytes(request, bytes ? pread((int)info->fh, bytes, size, offset) : -1, bytes);
	free(bytes);
}

static void on_write(fuse_req_t request, fuse_ino_t id, const char *bytes, size_t size, off_t offset,
		     struct fuse_file_info *info)
{
	if (fails(request, "write", id, NULL))
		return;
	ssize_t count = pwrite((int)info->fh, bytes, size, offset);
	if (count < 0)
		fuse_reply_err(request, errno);
	else
		fuse_reply_write(request, count);
}

static void on_fallocate(fuse_req_t request, fuse_ino_t id, int mode, off_t offset, off_t length,
			 struct fuse_file_info *info)
{
	if (!fails(request, "fallocate", id, NULL))
		reply_status(request, fallocate((int)info->fh, mode, offset, length));
}

static void on_flush(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
	fuse_reply_err(request, faults_meet("flush", node_fd(id), NULL));
}

/* Other mounts of the directory see a write at once, and no test cuts the power. */
static void on_fsync(fuse_req_t request, fuse_ino_t id, int data_only, struct fuse_file_info *info)
{
	fuse_reply_err(request, faults_meet("fsync", node_fd(id), NULL));
}

static void on_release(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
	int error = faults_meet("release", node_fd(id), NULL);
	close((int)info->fh);
	fuse_reply_err(request, error);
}

static void on_opendir(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
	if (!fails(request, "opendir", id, NULL))
		reply_open(request, openat(node_fd(id), ".", O_RDONLY | O_DIRECTORY), info);
}

/* Entries that do not fit are read again, as the next request seeks to the last one that did. */
static void on_readdir(fuse_req_t request, fuse_ino_t id, size_t size, off_t offset, struct fuse_file_info *info)
{
	if (fails(request, "readdir", id, NULL))
		return;
	_Alignas(struct dirent64) char found[LISTING_BYTES];
	ssize_t length =
		lseek((int)info->fh, offset, SEEK_SET) < 0 ? -1 : getdents64((int)info->fh, found, sizeof found);
	if (length < 0) {
		fuse_reply_err(request, errno);
		return;
	}
	char listing[LISTING_BYTES];
	size_t room = size < sizeof listing ? size : sizeof listing;
	size_t used = 0;
	for (ssize_t at = 0; at < length;) {
		const struct dirent64 *entry = (const void *)(found + at);
		struct stat attributes = { .st_ino = entry->d_ino, .st_mode = DTTOIF(entry->d_type) };
		size_t needed = fuse_add_direntry(request, listing + used, room - used, entry->d_name, &attributes,
						  entry->d_off);
		if (needed > room - used)
			break;
		used += needed;
		at += entry->d_reclen;
	}
	fuse_reply_buf(request, listing, used);
}

static void on_statfs(fuse_req_t request, fuse_ino_t id)
{
	if (fails(request, "statfs", id, NULL))
		return;
	struct statvfs space;
	if (fstatvfs(node_fd(id), &space) < 0)
		fuse_reply_err(request, errno);
	else
		fuse_reply_statfs(request, &space);
}

static void on_setxattr(fuse_req_t request, fuse_ino_t id, const char *name, const char *value, size_t size, int flags)
{
	if (!fails(request, "setxattr", id, NULL))
		reply_status(request, setxattr(link_to(node_fd(id)).text, name, value, size, flags));
}

/* The kernel asks for no more than these limits. */
static void on_getxattr(fuse_req_t request, fuse_ino_t id, const char *name, size_t size)
{
	char value[XATTR_SIZE_MAX];
	if (!fails(request, "getxattr", id, NULL))
		reply_xattr(request, getxattr(link_to(node_fd(id)).text, name, value, size), value, size);
}

static void on_listxattr(fuse_req_t request, fuse_ino_t id, size_t size)
{
	char names[XATTR_LIST_MAX];
	if (!fails(request, "listxattr", id, NULL))
		reply_xattr(request, listxattr(link_to(node_fd(id)).text, names, size), names, size);
}

static void on_removexattr(fuse_req_t request, fuse_ino_t id, const char *name)
{
	if (!fails(request, "removexattr", id, NULL))
		reply_status(request, removexattr(link_to(node_fd(id)).text, name));
}

const struct fuse_lowlevel_ops passthrough_operations = {
	.lookup = on_lookup,
	.forget = on_forget,
	.getattr = on_getattr,
	.setattr = on_setattr,
	.readlink = on_readlink,
	.mknod = on_mknod,
	.mkdir = on_mkdir,
	.symlink = on_symlink,
	.link = on_link,
	.unlink = on_unlink,
	.rmdir = on_rmdir,
	.rename = on_rename,
	.open = on_open,
	.create = on_create,
	.read = on_read,
	.write = on_write,
	.fallocate = on_fallocate,
	.flush = on_flush,
	.fsync = on_fsync,
	.release = on_release,
	.opendir = on_opendir,
	.readdir = on_readdir,
	.releasedir = on_release,
	.statfs = on_statfs,
	.setxattr = on_setxattr,
	.getxattr = on_getxattr,
	.listxattr = on_listxattr,
	.removexattr = on_removexattr,
};
