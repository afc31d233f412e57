#include "fs/cli/preflight.h"

#include "fs/backing/descriptor.h"
#include "fs/cache/open_files.h"
#include "fs/fuse/given_device.h"
#include "fs/fuse/unmount.h"
#include "support/fstab.h"
#include "support/log.h"
#include "support/path.h"

#include <errno.h>
#include <fcntl.h>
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

struct user_search {
	uint64_t root_inode;
	pid_t pid;
};

/* The root itself is left out: nobody locks through it, and service managers keep it open. */
static bool note_user(void *context, const struct open_file *file)
{
	struct user_search *search = context;
	if (file->inode != 0 && file->inode == search->root_inode)
		return false;
	search->pid = file->pid;
	return true;
}

/* Returns the pid of a process that has a file of the mount open; 0 if none has; or -errno if some may be unseen. */
static pid_t find_user_of(int root_fd, const struct mount_entry *mount)
{
	struct statx root;
	if (statx(root_fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, 0, &root) < 0)
		return -errno;
	struct user_search search = { .root_inode = root.stx_ino };
	int r = open_files_search(mount->device, note_user, &search);
	if (r > 0)
		return search.pid;
	bool others_are_kept_out = !mount_options_have(mount->options, "allow_other");
	if (r < 0 && !(r == -EACCES && others_are_kept_out))
		return r;
	return open_files_may_be_hidden() ? -ESRCH : 0;
}

/* Where /proc does not show every process, as in a sidecar, the kernel is asked: it refuses to unmount what is in use.
 * That also counts a working directory. Only root may ask so; another user goes by what /proc shows. */
static int clear_unless_used(const char *mountpoint, bool may_have_unseen_users)
{
	int r = may_have_unseen_users ? unmount_if_unused(mountpoint) : -EPERM;
	if (r == -EBUSY) {
		log_error("%s is a dead mount, and programs that latchfs cannot see, as in another container, use it "
			  "and have lost their locks; end them and mount again",
			  mountpoint);
		return r;
	}
	if (r == -EPERM)
		r = unmount_detach(mountpoint);
	return r < 0 ? refuse_mountpoint(mountpoint, -ENOTCONN) : 0;
}

/* Returns -EAGAIN once the dead mount is gone. It stays while a program may believe that it holds a lock there, as
 * a new mount could not fence that program's writes. It closes `fd` before it unmounts. */
static int clear_latchfs_mount(int *fd, struct mount_entry *mount)
{
	struct statfs status;
	if (fstatfs(*fd, &status) == 0 || (errno != ENOTCONN && errno != ECONNABORTED)) {
		log_error("%s is already mounted on %s; unmount it first", mount->source, mount->mountpoint);
		return -EBUSY;
	}
	pid_t user = find_user_of(*fd, mount);
	if (user > 0) {
		log_error(
			"%s is a dead mount, and programs that have files open there, such as pid %d, have lost their "
			"locks; end them and mount again, or clear it with `fusermount3 -uz '%s'`",
			mount->mountpoint, user, mount->mountpoint);
		return -EBUSY;
	}
	descriptor_done(fd);
	int r = clear_unless_used(mount->mountpoint, user < 0);
	if (r < 0)
		return r;
	log_warning("cleared a dead mount from %s; programs that still use it need a restart", mount->mountpoint);
	return -EAGAIN;
}

static int check_open_mountpoint(int *fd, const char *path)
{
	struct mount_entry mount;
	if (mountinfo_of_fd(*fd, &mount) == 0 && strcmp(mount.type, "fuse.latchfs") == 0 &&
	    strcmp(mount.mountpoint, path) == 0)
		return clear_latchfs_mount(fd, &mount);
	struct stat status;
	if (fstat(*fd, &status) < 0)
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
		r = check_open_mountpoint(&fd, ret_path);
	descriptor_done(&fd);
	return r;
}

static int find_mountpoint(const char *typed, char ret_path[PATH_MAX])
{
	int r;
	int device = given_device_number(typed);
	if (device < 0) {
		do
			r = check_mountpoint(typed, ret_path);
		while (r == -EAGAIN);
		return r;
	}
	struct mount_entry mount;
	r = given_device_find(device, &mount);
	if (r == 0)
		memcpy(ret_path, mount.mountpoint, PATH_MAX);
	return r;
}

/* Another program's mount is there already, and nothing answers a call on it until this daemon does. */
static int check_uncovered(const char *backing, const char *mountpoint)
{
	char path[PATH_MAX];
	if (path_make_absolute(backing, path) < 0 || !path_is_within(path, mountpoint))
		return 0;
	log_error("the backing %s is covered by the mount on %s; have that made elsewhere", path, mountpoint);
	return -ELOOP;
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
	ret_places->backing_fd = -1;
	int r = find_mountpoint(mountpoint, ret_places->mountpoint);
	if (r == 0 && given_device_number(mountpoint) >= 0)
		r = check_uncovered(backing, ret_places->mountpoint);
	if (r == 0)
		r = open_backing(backing, ret_places);
	return r < 0 ? r : check_together(ret_places);
}
