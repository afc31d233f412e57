/* Linux's NFS client. Through its cache it would widen a write to whole pages, over other hosts' bytes. So files are
 * opened with O_DIRECT, which also leaves nothing to refresh or publish. */
#include "fs/backing/kinds.h"

#include <errno.h>
#include <fcntl.h>

/* The client asks again only if it knows that the answer left something out. */
static int stat_unless_cached(const struct policy *policy, int fd, struct attributes *ret_attributes)
{
	return attributes_read(fd, "", AT_STATX_SYNC_AS_STAT, false, ret_attributes);
}

/* With lookupcache=positive, the next use asks for any name that the client does not have. */
static int refresh_cached_name(const struct policy *policy, int directory_fd, const char *name)
{
	int r = look_up_at_server(directory_fd, name);
	return r == -ENOENT ? 0 : r;
}

static int refresh_any_name(const struct policy *policy, int directory_fd, const char *name)
{
	int r = look_up_at_server(directory_fd, name);
	return r == -ENOENT ? refresh_directory(policy, directory_fd, name) : r;
}

struct policy nfs_policy(const struct backing *backing)
{
	struct policy policy = generic_policy();
	policy.gathers_writes = true;
	policy.checks_opens = !backing_has_option(backing, "nocto");
	policy.has_attribute_cache = true;
	policy.recall = stat_unless_cached;
	policy.kept_open_flags = O_SYNC; /* it refuses O_APPEND with O_DIRECT */
	policy.added_open_flags = O_DIRECT;
	policy.refresh_file = refresh_nothing;
	policy.publish = NULL;
	policy.read = read_once;
	policy.append = write_at_end;
	policy.copy = NULL;
	if (backing_has_option(backing, "lookupcache=none"))
		policy.refresh_name = refresh_no_name;
	else if (backing_forgets_missing_names(backing))
		policy.refresh_name = refresh_cached_name;
	else
		policy.refresh_name = refresh_any_name;
	return policy;
}
