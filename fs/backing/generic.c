/* A remote file system of which nothing more is known. It is told in every standard way to ask its server. */
#include "fs/backing/kinds.h"
#include "support/syscall.h"

#include <fcntl.h>
#include <unistd.h>

enum { REPLACEMENT_PROOFS = 2 };

int stat_at_server(const struct policy *policy, int fd, const char *name, struct attributes *ret_attributes)
{
	return attributes_read(fd, name, AT_STATX_FORCE_SYNC, policy->has_birth, ret_attributes);
}

int stat_by_descriptor(const struct policy *policy, int fd, struct attributes *ret_attributes)
{
	if (lseek(fd, 0, SEEK_END) < 0)
		return -errno;
	return policy_identify(policy, fd, ret_attributes);
}

/* A file that is being written also shows other attributes each time. But it would not show one steady set through its
 * descriptor while its name keeps showing others. */
static bool name_and_descriptor_disagree(const struct policy *policy, int fd, const struct stat *named)
{
	struct attributes held, again;
	if (stat_by_descriptor(policy, fd, &held) < 0 || !attributes_differ(&held.stat, named))
		return false;
	for (int i = 0; i < REPLACEMENT_PROOFS; i++) {
		if (policy->stat(policy, fd, "", &again) < 0 || !attributes_differ(&again.stat, &held.stat))
			return false;
		if (stat_by_descriptor(policy, fd, &again) < 0 || attributes_differ(&again.stat, &held.stat))
			return false;
	}
	return true;
}

static bool was_replaced(const struct policy *policy, int fd, const struct stat *named)
{
	if (!policy->has_identity)
		return name_and_descriptor_disagree(policy, fd, named);
	/* The server has removed the file, so its number may now be another's. */
	struct attributes held;
	return policy->stat(policy, fd, "", &held) == -ESTALE;
}

int refresh_directory(const struct policy *policy, int directory_fd, const char *name)
{
	struct attributes attributes;
	return policy->stat(policy, directory_fd, "", &attributes);
}

static int drop_cache(const struct policy *policy, int fd)
{
	int r = refresh_attributes(policy, fd);
	if (r < 0)
		return r;
	return -posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
}

static int sync_data(int fd)
{
	return or_errno(fdatasync(fd));
}

/* The kernel takes a short read for the end of the file. */
static ssize_t read_until_end(int fd, char *buffer, size_t size, off_t offset)
{
	size_t done = 0;
	while (done < size) {
		ssize_t count = read_once(fd, buffer + done, size - done, offset + (off_t)done);
		if (count < 0)
			return count;
		if (count == 0)
			break;
		done += count;
	}
	return (ssize_t)done;
}

/* The client may have had the name cached, and so opened a file that another host has removed. */
static bool name_was_stale(int error)
{
	return error == -ENOENT || error == -ESTALE;
}

struct policy generic_policy(void)
{
	return (struct policy){
		.is_remote = true,
		.counts_links = true,
		.kept_open_flags = O_APPEND | O_SYNC,
		.stat = stat_at_server,
		.size = size_by_stat,
		.was_replaced = was_replaced,
		.refresh_name = refresh_directory,
		.refresh_file = drop_cache,
		.publish = sync_data,
		.read = read_until_end,
		.append = append_atomically,
		.copy = copy_in_backing,
		.may_have_raced = name_was_stale,
	};
}
