/* Linux's NFS client. Through its cache it would widen a write to whole pages, over other hosts' bytes. So files are
 * opened with O_DIRECT, which also leaves nothing to refresh or publish. */
#include "fs/backing/kinds.h"

#include <fcntl.h>

struct policy nfs_policy(const struct backing *backing)
{
	struct policy policy = generic_policy();
	policy.kept_open_flags = 0; /* it refuses O_APPEND with O_DIRECT */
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
