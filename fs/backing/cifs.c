/* Linux's SMB client. It needs cache=none: otherwise it never lets a file shrink that is open for writing here. */
#include "fs/backing/kinds.h"

#include <errno.h>
#include <fcntl.h>

/* The client remembers a missing name for a second, whatever actimeo says. */
static int stat_name(const struct policy *policy, int fd, const char *name, struct attributes *ret_attributes)
{
	int r = stat_at_server(policy, fd, name, ret_attributes);
	if (r != -ENOENT)
		return r;
	r = look_up_at_server(fd, name);
	if (r < 0)
		return r;
	return stat_at_server(policy, fd, name, ret_attributes);
}

/* The server keeps a removed name until the file's last close on any host, and shows it with no links. */
static int stat_unless_removed(const struct policy *policy, int fd, const char *name, struct attributes *ret_attributes)
{
	if (!*name)
		return stat_at_server(policy, fd, name, ret_attributes);
	int r = stat_name(policy, fd, name, ret_attributes);
	if (r < 0)
		return r;
	bool is_removed = S_ISREG(ret_attributes->stat.st_mode) && ret_attributes->stat.st_nlink == 0;
	return is_removed ? -ENOENT : 0;
}

struct policy cifs_policy(void)
{
	struct policy policy = generic_policy();
	policy.kept_open_flags = 0;
	policy.added_open_flags = O_DIRECT;
	policy.stat = stat_unless_removed;
	policy.refresh_names = refresh_nothing;
	policy.refresh_file = refresh_attributes;
	policy.publish = NULL;
	policy.append = write_at_end;
	policy.copy = NULL;
	return policy;
}
