/* Linux's 9p client. With cache=mmap or cache=readahead its pages outlive a change of size, so files are opened with
 * O_DIRECT. QEMU's server answers a stat by the file's name even if it is open, so only a read reaches a file that
 * another host has replaced or removed. */
#include "fs/backing/kinds.h"

#include <errno.h>
#include <fcntl.h>
#include <stdint.h>

enum { REPLACEMENT_PROOFS = 2 };

/* Returns 1 if the open file has this size, 0 if not, or -errno. */
static int ends_at(int fd, off_t size)
{
	char bytes[2];
	ssize_t count = read_once(fd, bytes, sizeof bytes, size > 0 ? size - 1 : 0);
	if (count < 0)
		return (int)count;
	return count == (size > 0 ? 1 : 0);
}

/* Steps grow until one passes the end, and then a bisection finds it. */
static int search_for_end(int fd, off_t *ret_size)
{
	off_t least = 0;
	off_t most = INT64_MAX / 2;
	while (least < most) {
		off_t step = (most - least) / 2;
		off_t offset = least + (step < least ? step : least);
		char byte;
		ssize_t count = read_once(fd, &byte, 1, offset);
		if (count < 0)
			return (int)count;
		if (count > 0)
			least = offset + 1;
		else
			most = offset;
	}
	*ret_size = least;
	return 0;
}

static int size_by_reading(const struct policy *policy, int fd, off_t *ret_size)
{
	int named = size_by_stat(policy, fd, ret_size);
	if (named < 0 && named != -ENOENT)
		return named;
	int r = named == 0 ? ends_at(fd, *ret_size) : 0;
	if (r == 0)
		r = search_for_end(fd, ret_size);
	bool is_write_only = r == -EBADF;
	if (is_write_only)
		return named;
	return r < 0 ? r : 0;
}

/* A file that is being written also ends elsewhere, but its attributes would not stand still meanwhile. */
static bool ends_elsewhere(const struct policy *policy, int fd, const struct stat *named)
{
	for (int i = 0; i < REPLACEMENT_PROOFS; i++) {
		if (ends_at(fd, named->st_size) != 0)
			return false;
		struct attributes again;
		if (policy->stat(policy, fd, "", &again) < 0 || attributes_differ(&again.stat, named))
			return false;
	}
	return true;
}

struct policy ninep_policy(void)
{
	struct policy policy = generic_policy();
	policy.added_open_flags = O_DIRECT;
	policy.size = size_by_reading;
	policy.was_replaced = ends_elsewhere;
	policy.refresh_names = refresh_nothing;
	policy.refresh_file = refresh_attributes;
	policy.publish = NULL;
	policy.copy = NULL;
	return policy;
}
