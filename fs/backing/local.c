/* A file system with one cache, or one that keeps its hosts' caches coherent by itself. Nothing needs passing by. */
#include "fs/backing/kinds.h"

#include <fcntl.h>
#include <string.h>

static int stat_cached(const struct policy *policy, int fd, const char *name, struct attributes *ret_attributes)
{
	return attributes_read(fd, name, AT_STATX_SYNC_AS_STAT, policy->has_birth, ret_attributes);
}

static bool never_races(int error)
{
	return false;
}

struct policy local_policy(const struct backing *backing)
{
	/* Copying up gives a file of an overlay a new time of birth. */
	bool is_overlay = strcmp(backing->mount.type, "overlay") == 0;
	return (struct policy){
		.has_birth = backing->family == BACKING_LOCAL && !is_overlay,
		.counts_links = true,
		.kept_open_flags = O_APPEND | O_SYNC,
		.stat = stat_cached,
		.size = size_by_stat,
		.refresh_name = refresh_no_name,
		.refresh_file = refresh_nothing,
		.read = read_once,
		.append = append_atomically,
		.copy = copy_in_backing,
		.may_have_raced = never_races,
	};
}
