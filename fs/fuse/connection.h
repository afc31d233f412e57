/* What has become of this daemon's own mount. None of this walks a path to it, which may lead
 * through a backing that hangs. */
#pragma once

#include <fuse_lowlevel.h>
#include <stdbool.h>

struct connection {
	struct fuse_session *session; /* all constant once it is open */
	const char *mountpoint;
	dev_t device;
	int control_fd; /* its directory in the FUSE control file system, or -errno */
};

/* Just after mounting. Returns 0 or -errno; either way, call connection_close. */
int connection_open(struct connection *connection, struct fuse_session *session, const char *mountpoint);
void connection_close(struct connection *connection);

/* Sets nosymfollow, which libfuse does not pass on. It needs CAP_SYS_ADMIN and Linux 5.14. Returns 0 or -errno. Call it
 * just after mounting, as it does walk to the mount point. */
int connection_forbid_symlinks(const struct connection *connection);

/* Has the kernel forget every name and file that is not in use. It needs CAP_SYS_ADMIN, walks to the mount point, and
 * waits for the write-back of mapped pages. Returns 0 or -errno. */
int connection_drop_unused_names(const struct connection *connection);

/* Returns a descriptor, to which any write aborts the connection, or -errno. */
int connection_open_abort_file(const struct connection *connection);

/* It has been neither aborted, as by `umount -f`, nor unmounted. */
bool connection_is_alive(const struct connection *connection);
/* The mount point leads to this mount, and not, as after `umount -l`, to a later one or to the bare directory. Once
 * the kernel has dropped this mount, a later one that has its device number passes for it. */
bool connection_is_attached(const struct connection *connection);
/* The kernel has dropped the mount, so no program has a file of it open. It is false if there is no telling. */
bool connection_is_dropped(const struct connection *connection);
