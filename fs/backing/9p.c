/* Linux's 9p client. With cache=mmap or cache=readahead its pages outlive a change of size, so files are opened with
 * O_DIRECT. QEMU's server answers a stat by the file's name even if it is open, so only a read reaches a file that
 * another host has replaced or removed. */
#include "fs/backing/file_end.h"
#include "fs/backing/kinds.h"

#include <errno.h>
#include <fcntl.h>

enum { REPLACEMENT_PROOFS = 2 };

static int size_by_reading(const struct policy *policy, int fd, off_t *ret_size)
{
	*ret_size = 0;
	int named = size_by_stat(policy, fd, ret_size);
	if (named < 0 && named != -ENOENT)
		return named;
	int r = file_end_find(fd, *ret_size, ret_size);
	bool is_write_only = r == -EBADF;
	return is_write_only ? named : r;
}

/* A file that is being written also ends elsewhere, but its attributes would not stand still meanwhile. */
static bool ends_elsewhere(const struct policy *policy, int fd, const struct stat *named)
{
	for (int i = 0; i < REPLACEMENT_PROOFS; i++) {
		if (file_end_is_at(fd, named->st_size) != 0)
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
	policy.hides_holes = true; /* the client knows of none, and takes the end from a stat */
	policy.added_open_flags = O_DIRECT;
	policy.size = size_by_reading;
	policy.was_replaced = ends_elsewhere;
	policy.refresh_name = refresh_no_name;
	policy.refresh_file = refresh_attributes;
	policy.publish = NULL;
	policy.copy = NULL;
	return policy;
}
