/* Linux's NFS client. Through its cache it would widen a write to whole pages, over other hosts' bytes. So files are
 * opened with O_DIRECT, which also leaves nothing to refresh or publish. */
#include "fs/backing/kinds.h"
#include "support/syscall.h"

#include <fcntl.h>
#include <unistd.h>

/* NFS has no append, and refuses O_APPEND with O_DIRECT. */
static ssize_t write_at_end(const struct policy *policy, int fd, const char *data, size_t size, off_t *ret_offset)
{
	int r = policy->size(policy, fd, ret_offset);
	if (r < 0)
		return r;
	return or_errno(pwrite(fd, data, size, *ret_offset));
}

struct policy nfs_policy(const struct backing *backing)
{
	struct policy policy = generic_policy();
	policy.kept_open_flags = 0;
	policy.added_open_flags = O_DIRECT;
	policy.refresh_file = refresh_nothing;
	policy.publish = NULL;
	policy.read = read_once;
	policy.append = write_at_end;
	policy.copy = NULL;
	if (backing_has_option(backing, "lookupcache=none"))
		policy.refresh_names = refresh_nothing;
	return policy;
}
