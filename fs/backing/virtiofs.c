/* virtiofs. Its daemon, on the hypervisor, decides for how long the guest trusts names and attributes. */
#include "fs/backing/kinds.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

/* A cached name leads to the file that it once had, and a stat of the directory does not change that. */
static int stat_after_lookup(const struct policy *policy, int fd, const char *name, struct attributes *ret_attributes)
{
	int r = *name ? look_up_at_server(fd, name) : 0;
	if (r < 0)
		return r;
	return stat_at_server(policy, fd, name, ret_attributes);
}

/* The daemon keeps an open file open, so no successor can have its number. */
static bool has_another_number(const struct policy *policy, int fd, const struct stat *named)
{
	struct attributes held;
	return policy_identify(policy, fd, &held) == 0 && held.stat.st_ino != named->st_ino;
}

/* It waits for the daemon like fdatasync, but not for the hypervisor's disk. */
static int flush_by_closing(int fd)
{
	int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	if (copy < 0 || close(copy) < 0)
		return -errno;
	return 0;
}

struct policy virtiofs_policy(const struct backing *backing)
{
	struct policy policy = generic_policy();
	policy.creates_only_exclusively = true; /* or QEMU 7.2's virtiofsd aborts */
	policy.was_replaced = has_another_number;
	policy.refresh_name = refresh_no_name;
	policy.publish = flush_by_closing;
	if (backing->caches_names || !backing->options_complete)
		policy.stat = stat_after_lookup;
	return policy;
}
