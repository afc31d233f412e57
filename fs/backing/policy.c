#include "fs/backing/kinds.h"
#include "fs/backing/turns.h"
#include "support/syscall.h"

#include <assert.h>
#include <fcntl.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

static struct policy policy_of_family(const struct backing *backing)
{
	switch (backing->family) {
	case BACKING_LOCAL:
	case BACKING_CLUSTER:
		return local_policy(backing);
	case BACKING_NFS:
		return nfs_policy(backing);
	case BACKING_SSHFS:
		return sshfs_policy(backing);
	case BACKING_CIFS:
		return cifs_policy(backing);
	case BACKING_VIRTIOFS:
		return virtiofs_policy(backing);
	case BACKING_9P:
		return ninep_policy();
	default:
		return generic_policy();
	}
}

struct policy policy_for(const struct backing *backing, bool inode_keys)
{
	struct policy policy = policy_of_family(backing);
	policy.has_identity = inode_keys || backing->inodes_agree;
	/* A descriptor that followed another host's rename would give the files below it their old path keys. */
	policy.keeps_directories = policy.recall && (inode_keys || policy.asks_by_path);
	return policy;
}

bool policy_carries_over(const struct backing *before, const struct backing *now)
{
	static const char *const relied_on[] = { "dir_cache=no", "entry_timeout=0", "lookupcache=none", NULL };
	if (backing_is_unsafe(now) && !backing_is_unsafe(before))
		return false;
	if (backing_forgets_missing_names(before) && !backing_forgets_missing_names(now))
		return false;
	for (const char *const *option = relied_on; *option; option++)
		if (backing_has_option(before, *option) && !backing_has_option(now, *option))
			return false;
	return strcmp(before->mount.type, now->mount.type) == 0 && before->inodes_agree == now->inodes_agree;
}

int policy_open_flags(const struct policy *policy, int flags)
{
	int kept = O_ACCMODE | O_NOATIME | policy->kept_open_flags;
	/* The name may have become a FIFO or a terminal since it was looked up. */
	int added = O_NONBLOCK | O_NOCTTY | O_CLOEXEC | policy->added_open_flags;
	return (flags & kept) | added;
}

int policy_identify(const struct policy *policy, int fd, struct attributes *ret_attributes)
{
	int r = attributes_read(fd, "", AT_STATX_DONT_SYNC, policy->has_birth, ret_attributes);
	if (r < 0)
		return r;
	return is_removed_but_named(policy, ret_attributes) ? -ENOENT : 0;
}

/* FUSE drops the attributes of a reply that another has overtaken, even if that one is older:
 *
 *   stat 1   sends LOOKUP, which the server answers
 *   host B   writes, and hands its lock over
 *   stat 2   sends LOOKUP
 *   stat 1   takes its reply, which raises the inode's attr_version
 *   stat 2   finds attr_version changed, and leaves the old size
 */
int policy_stat_refreshed(const struct policy *policy, int fd, struct attributes *ret_attributes)
{
	bool may_be_overtaken = policy->shares_inodes && !turn_is_alone();
	if (may_be_overtaken)
		return policy->stat(policy, fd, "", ret_attributes);
	return policy->recall(policy, fd, ret_attributes);
}

typedef int descriptor_stat(const struct policy *policy, int fd, struct attributes *ret_attributes);

static int open_and_stat(const struct policy *policy, int directory_fd, const char *name, descriptor_stat *stat,
			 struct attributes *ret_attributes)
{
	int fd = or_errno(openat(directory_fd, name, O_PATH | O_NOFOLLOW | O_CLOEXEC));
	if (fd < 0)
		return fd;
	int r = stat(policy, fd, ret_attributes);
	if (r < 0) {
		close(fd);
		return r;
	}
	return fd;
}

int policy_find(const struct policy *policy, int directory_fd, const char *name, struct attributes *ret_attributes)
{
	assert(policy->recall);
	int r = policy->refresh_name(policy, directory_fd, name);
	if (r < 0)
		return r;
	return open_and_stat(policy, directory_fd, name, policy_stat_refreshed, ret_attributes);
}

int policy_find_made(const struct policy *policy, int directory_fd, const char *name, struct attributes *ret_attributes)
{
	assert(policy->recall);
	return open_and_stat(policy, directory_fd, name, policy->recall, ret_attributes);
}

int policy_look_up(const struct policy *policy, int directory_fd, const char *name, struct attributes *ret_attributes)
{
	if (policy->recall) {
		int fd = policy_find(policy, directory_fd, name, ret_attributes);
		return fd < 0 ? fd : or_errno(close(fd));
	}
	int r = policy->refresh_name(policy, directory_fd, name);
	if (r < 0)
		return r;
	return policy->stat(policy, directory_fd, name, ret_attributes);
}

static off_t seek_without_holes(off_t offset, int whence, off_t size)
{
	if (offset < 0 || offset >= size)
		return -ENXIO;
	return whence == SEEK_DATA ? offset : size;
}

/* A remote backing's client answers from the size that it has cached. */
off_t policy_seek(const struct policy *policy, int fd, off_t offset, int whence)
{
	off_t size = 0;
	int r = policy->is_remote ? policy->size(policy, fd, &size) : 0;
	if (r < 0)
		return r;
	if (policy->hides_holes)
		return seek_without_holes(offset, whence, size);
	off_t found = lseek(fd, offset, whence);
	return found < 0 ? -errno : found;
}

/* Before it creates a name, the kernel looks it up with LOOKUP_CREATE and LOOKUP_EXCL, for which these clients trust no
 * cached answer. A directory cannot be linked, so this call gets that far and never creates anything. */
int look_up_at_server(int directory_fd, const char *name)
{
	int r = or_errno(linkat(AT_FDCWD, "/", directory_fd, name, 0));
	switch (-r) {
	case EEXIST:
		return 0;
	case EXDEV:
	case EPERM:
	case EROFS:
		return -ENOENT;
	default:
		return r;
	}
}

bool is_removed_but_named(const struct policy *policy, const struct attributes *attributes)
{
	return policy->keeps_removed_names && S_ISREG(attributes->stat.st_mode) && attributes->stat.st_nlink == 0;
}

int refresh_nothing(const struct policy *policy, int fd)
{
	return 0;
}

int refresh_no_name(const struct policy *policy, int directory_fd, const char *name)
{
	return 0;
}

int refresh_attributes(const struct policy *policy, int fd)
{
	struct attributes attributes;
	int r = policy->stat(policy, fd, "", &attributes);
	return r == -ENOENT ? 0 : r;
}

int size_by_stat(const struct policy *policy, int fd, off_t *ret_size)
{
	struct attributes attributes;
	int r = policy->stat(policy, fd, "", &attributes);
	if (r < 0)
		return r;
	*ret_size = attributes.stat.st_size;
	return 0;
}

ssize_t read_once(int fd, char *buffer, size_t size, off_t offset)
{
	return or_errno(pread(fd, buffer, size, offset));
}

ssize_t append_atomically(const struct policy *policy, int fd, const char *data, size_t size, off_t *ret_offset)
{
	struct iovec part = { (void *)data, size };
	ssize_t count = or_errno(pwritev2(fd, &part, 1, -1, RWF_APPEND));
	if (count >= 0)
		*ret_offset = lseek(fd, 0, SEEK_CUR) - count;
	return count;
}

ssize_t write_at_end(const struct policy *policy, int fd, const char *data, size_t size, off_t *ret_offset)
{
	int r = policy->size(policy, fd, ret_offset);
	if (r < 0)
		return r;
	return or_errno(pwrite(fd, data, size, *ret_offset));
}

ssize_t copy_in_backing(int from, off_t from_offset, int to, off_t to_offset, size_t size, unsigned flags)
{
	return or_errno(copy_file_range(from, &from_offset, to, &to_offset, size, flags));
}
