/* sshfs knows a file only by its name. In its cache, a file and the one that replaced it would share pages, so files
 * are opened with O_DIRECT. */
#include "fs/backing/descriptor.h"
#include "fs/backing/kinds.h"
#include "support/syscall.h"

#include <fcntl.h>
#include <unistd.h>

static int size_by_descriptor(const struct policy *policy, int fd, off_t *ret_size)
{
	struct attributes attributes;
	int r = stat_by_descriptor(policy, fd, &attributes);
	if (r < 0)
		return r;
	*ret_size = attributes.stat.st_size;
	return 0;
}

/* A direct read ends at the size that the kernel has cached. */
static int refresh_size(const struct policy *policy, int fd)
{
	off_t size;
	return policy->size(policy, fd, &size);
}

/* sshfs sends writes in the background, and waits for them at a close. */
static int close_duplicate(int fd)
{
	int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	if (copy < 0)
		return -errno;
	return or_errno(close(copy));
}

static int refresh_cached_name(const struct policy *policy, int directory_fd, const char *name)
{
	return look_up_at_server(directory_fd, name);
}

/* Without dir_cache=no, sshfs keeps attributes for 20 s, and only an open makes it ask the server again. */

static int open_and_close(int fd, const char *name, int access)
{
	int flags = access | O_NONBLOCK | O_NOCTTY | O_CLOEXEC;
	int file = *name ? openat(fd, name, flags | O_NOFOLLOW) : open(descriptor_path(fd).text, flags);
	if (file < 0)
		return -errno;
	return or_errno(close(file));
}

static int stat_after_open(const struct policy *policy, int fd, const char *name, struct attributes *ret_attributes)
{
	int r = stat_at_server(policy, fd, name, ret_attributes);
	if (r < 0 || !S_ISREG(ret_attributes->stat.st_mode))
		return r;
	if (open_and_close(fd, name, O_RDONLY) == -EACCES)
		(void)open_and_close(fd, name, O_WRONLY); /* a failure empties the cache too */
	return stat_at_server(policy, fd, name, ret_attributes);
}

static int size_after_open(const struct policy *policy, int fd, off_t *ret_size)
{
	int r = refresh_attributes(policy, fd);
	if (r < 0)
		return r;
	return size_by_descriptor(policy, fd, ret_size);
}

struct policy sshfs_policy(const struct backing *backing)
{
	struct policy policy = generic_policy();
	policy.counts_links = false;
	policy.hides_eexist = true;
	policy.shares_inodes = true;
	policy.asks_by_path = true;
	policy.checks_opens = true;
	policy.kept_open_flags = O_APPEND; /* with direct_io it ignores O_SYNC, so such a write gets an fsync */
	policy.added_open_flags = O_DIRECT;
	policy.recall = policy_identify;
	policy.size = size_by_descriptor;
	policy.refresh_name = backing_has_option(backing, "entry_timeout=0") ? refresh_no_name : refresh_cached_name;
	policy.refresh_file = refresh_size;
	policy.publish = close_duplicate;
	policy.fsync_hides_writes = true;
	policy.read = read_once;
	policy.copy = NULL;
	if (!backing_has_option(backing, "dir_cache=no")) {
		policy.stat = stat_after_open;
		policy.recall = NULL;
		policy.refresh_name = refresh_no_name;
		policy.size = size_after_open;
		policy.refresh_file = refresh_attributes;
		policy.shares_inodes = false;
		policy.was_replaced = NULL; /* the name and the descriptor share one entry of that cache */
	}
	return policy;
}
