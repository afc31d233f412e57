#include "fs/fuse/connection.h"

#include "support/mountinfo.h"
#include "support/syscall.h"

#include <fcntl.h>
#include <linux/mount.h>
#include <poll.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

/* Root need not rely on the control file system being mounted: it makes a mount that is attached nowhere. */
static int open_control_root(void)
{
	int context = (int)syscall(SYS_fsopen, "fusectl", FSOPEN_CLOEXEC), fd = -1;
	if (context >= 0 && syscall(SYS_fsconfig, context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) == 0)
		fd = (int)syscall(SYS_fsmount, context, FSMOUNT_CLOEXEC, 0);
	if (context >= 0)
		close(context);
	return fd >= 0 ? fd : or_errno(open("/sys/fs/fuse/connections", O_PATH | O_CLOEXEC));
}

static int open_control_directory(dev_t device)
{
	int root = open_control_root();
	if (root < 0)
		return root;
	char name[sizeof "4294967295"];
	snprintf(name, sizeof name, "%u", minor(device));
	int fd = or_errno(openat(root, name, O_PATH | O_DIRECTORY | O_CLOEXEC));
	close(root);
	return fd;
}

int connection_open(struct connection *connection, struct fuse_session *session, const char *mountpoint)
{
	struct mount_entry mount;
	int r = mountinfo_of_mountpoint(mountpoint, &mount);
	if (r < 0)
		return r;
	*connection = (struct connection){
		.session = session,
		.mountpoint = mountpoint,
		.device = mount.device,
		.control_fd = open_control_directory(mount.device),
	};
	return 0;
}

void connection_close(struct connection *connection)
{
	if (connection->session && connection->control_fd >= 0)
		close(connection->control_fd);
}

int connection_forbid_symlinks(const struct connection *connection)
{
	struct mount_attr change = { .attr_set = MOUNT_ATTR_NOSYMFOLLOW };
	return or_errno(syscall(SYS_mount_setattr, AT_FDCWD, connection->mountpoint, 0, &change, sizeof change));
}

/* Returns a descriptor for fsconfig(2), or -errno. Unlike one of the mount, it does not make umount(8) fail. */
static int pick_filesystem(const struct connection *connection)
{
	int root_fd = or_errno(open(connection->mountpoint, O_PATH | O_CLOEXEC));
	if (root_fd < 0)
		return root_fd;
	struct statx root;
	int r = or_errno(statx(root_fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, 0, &root));
	if (r == 0 && makedev(root.stx_dev_major, root.stx_dev_minor) != connection->device)
		r = -ESTALE;
	if (r == 0)
		r = or_errno(syscall(SYS_fspick, root_fd, "", FSPICK_EMPTY_PATH | FSPICK_CLOEXEC));
	close(root_fd);
	return r;
}

/* Even a remount that changes nothing calls shrink_dcache_sb. */
int connection_drop_unused_names(const struct connection *connection)
{
	int context = pick_filesystem(connection);
	if (context < 0)
		return context;
	int r = or_errno(syscall(SYS_fsconfig, context, FSCONFIG_CMD_RECONFIGURE, NULL, NULL, 0));
	close(context);
	return r;
}

int connection_open_abort_file(const struct connection *connection)
{
	if (connection->control_fd < 0)
		return connection->control_fd;
	return or_errno(openat(connection->control_fd, "abort", O_WRONLY | O_CLOEXEC));
}

bool connection_is_alive(const struct connection *connection)
{
	struct pollfd device = { .fd = fuse_session_fd(connection->session) };
	return poll(&device, 1, 0) <= 0;
}

bool connection_is_attached(const struct connection *connection)
{
	struct mount_entry mount;
	return mountinfo_of_mountpoint(connection->mountpoint, &mount) == 0 && mount.device == connection->device;
}

/* The kernel removes the connection's control files together with the superblock. Older kernels keep the name of
 * one that is open, as the watchdog's abort file is. */
bool connection_is_dropped(const struct connection *connection)
{
	return connection->control_fd >= 0 && faccessat(connection->control_fd, "waiting", F_OK, 0) < 0 &&
	       errno == ENOENT;
}
