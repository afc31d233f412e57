#include "fs/cli/preflight.h"

#include "fs/fuse/unmount.h"
#include "support/fstab.h"
#include "support/log.h"
#include "support/path.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

static int path_of(int fd, char ret_path[PATH_MAX])
{
	int r = path_of_fd(fd, ret_path);
	if (r < 0)
		log_error("cannot read /proc/self/fd: %s; latchfs needs /proc to be mounted", strerror(-r));
	return r;
}

static int refuse_mountpoint(const char *path, int r)
{
	if (r == -ENOTCONN)
		log_error("the mount point %s is a dead mount; clear it with `fusermount3 -uz '%s'`", path, path);
	else
		log_error("cannot use the mount point %s: %s; %s", path, strerror(-r),
			  r == -ENOENT ? "create it with mkdir" : "name a directory that you can reach");
	return r;
}

/* A process that has a file open below the mount point, or 0. It reads only /proc, so a dead mount cannot stall it. */
static long find_user_of(const char *mountpoint)
{
	glob_t links;
	long pid = 0;
	size_t length = strlen(mountpoint);
	bool listed = glob("/proc/[0-9]*/fd/*", GLOB_NOSORT, NULL, &links) == 0;
	for (size_t i = 0; listed && i < links.gl_pathc && !pid; i++) {
		char target[PATH_MAX];
		if (readlink(links.gl_pathv[i], target, sizeof target) > (ssize_t)length &&
		    memcmp(target, mountpoint, length) == 0 && target[length] == '/')
			pid = strtol(links.gl_pathv[i] + strlen("/proc/"), NULL, 10);
	}
	globfree(&links);
	return pid;
}

/* Returns -EAGAIN once the dead mount is gone. It stays while a program may believe that it holds a lock there, as
 * a new mount could not fence that program's writes. */
static int clear_latchfs_mount(int fd, struct mount_entry *mount)
{
	struct statfs status;
	if (fstatfs(fd, &status) == 0 || (errno != ENOTCONN && errno != ECONNABORTED)) {
		log_error("%s is already mounted on %s; unmount it first", mount->source, mount->mountpoint);
		return -EBUSY;
	}
	long user = find_user_of(mount->mountpoint);
	if (user) {
		log_error(
			"%s is a dead mount, and programs that have files open there, such as pid %ld, have lost their "
			"locks; end them and mount again, or clear it with `fusermount3 -uz '%s'`",
			mount->mountpoint, user, mount->mountpoint);
		return -EBUSY;
	}
	if (unmount_detach(mount->mountpoint) < 0)
		return refuse_mountpoint(mount->mountpoint, -ENOTCONN);
	log_warning("cleared a dead mount from %s; programs that still use it need a restart", mount->mountpoint);
	return -EAGAIN;
}

static int check_open_mountpoint(int fd, const char *path)
{
	struct mount_entry mount;
	if (mountinfo_of_fd(fd, &mount) == 0 && strcmp(mount.type, "fuse.latchfs") == 0 &&
	    strcmp(mount.mountpoint, path) == 0)
		return clear_latchfs_mount(fd, &mount);
	struct stat status;
	if (fstat(fd, &status) < 0)
		return refuse_mountpoint(path, -errno);
	return S_ISDIR(status.st_mode) ? 0 : refuse_mountpoint(path, -ENOTDIR);
}

static int check_mountpoint(const char *typed, char ret_path[PATH_MAX])
{
	/* O_DIRECTORY would set off the automount that may be running this very program. */
	int fd = open(typed, O_PATH | O_CLOEXEC);
	if (fd < 0)
		return refuse_mountpoint(typed, -errno);
	int r = path_of(fd, ret_path);
	if (r == 0)
		r = check_open_mountpoint(fd, ret_path);
	close(fd);
	return r;
}

static int check_fstab(const char *backing)
{
	char absent[PATH_MAX];
	if (!fstab_lists_unmounted(FSTAB_PATH, backing, absent))
		return 0;
	log_error("the backing %s is on %s, which " FSTAB_PATH " lists but is not mounted; mount it first (at boot, "
		  "with x-systemd.requires-mounts-for=%s)",
		  backing, absent, absent);
	return -ENOMEDIUM;
}

static int refuse_backing(const char *path, int r)
{
	log_error("cannot open the backing %s: %s; %s", path, strerror(-r),
		  r == -ENOENT ? "create it, or mount the shared file system first"
			       : "name a shared directory that works and that you can read");
	return r;
}

static int open_backing(const char *typed, struct places *places)
{
	int r = path_make_absolute(typed, places->backing_path);
	if (r < 0)
		return refuse_backing(typed, r);
	r = check_fstab(places->backing_path);
	if (r < 0)
		return r;
	places->backing_fd = open(typed, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (places->backing_fd < 0)
		return refuse_backing(typed, -errno);
	r = path_of(places->backing_fd, places->backing_path);
	if (r < 0)
		return r;
	r = backing_probe(places->backing_fd, &places->backing);
	return r < 0 ? refuse_backing(typed, r) : check_fstab(places->backing_path);
}

static int check_together(const struct places *places)
{
	if (places->backing.family == BACKING_LATCHFS) {
		log_error("the backing %s is itself in a latchfs mount; use that mount, or `mount --bind` it",
			  places->backing_path);
		return -ELOOP;
	}
	if (path_is_within(places->mountpoint, places->backing_path) &&
	    strcmp(places->mountpoint, places->backing_path) != 0) {
		log_error("the mount point %s is inside the backing %s, so the mount would contain itself; choose one "
			  "outside it, or the backing itself",
			  places->mountpoint, places->backing_path);
		return -ELOOP;
	}
	return 0;
}

int preflight_open(const char *backing, const char *mountpoint, struct places *ret_places)
{
	int r;
	ret_places->backing_fd = -1;
	do
		r = check_mountpoint(mountpoint, ret_places->mountpoint);
	while (r == -EAGAIN);
	if (r == 0)
		r = open_backing(backing, ret_places);
	return r < 0 ? r : check_together(ret_places);
}
