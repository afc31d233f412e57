#include "fs/places.h"

#include "support/log.h"

#include <errno.h>
#include <fcntl.h>
#include <mntent.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/wait.h>
#include <unistd.h>

static bool is_within(const char *path, const char *ancestor)
{
	size_t length = strlen(ancestor);
	while (length > 0 && ancestor[length - 1] == '/')
		length--;
	return strncmp(path, ancestor, length) == 0 && (path[length] == '/' || path[length] == '\0');
}

int places_make_absolute(const char *path, char ret_path[PATH_MAX])
{
	char directory[PATH_MAX] = "";
	if (path[0] != '/' && !getcwd(directory, sizeof directory))
		return -errno;
	const char *slash = strlen(directory) > 1 ? "/" : "";
	return snprintf(ret_path, PATH_MAX, "%s%s%s", directory, slash, path) < PATH_MAX ? 0 : -ENAMETOOLONG;
}

/* Unlike realpath, this works on a dead mount. */
static int path_of(int fd, char ret_path[PATH_MAX])
{
	char link[32];
	snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
	ssize_t length = readlink(link, ret_path, PATH_MAX - 1);
	if (length < 0) {
		int r = -errno;
		log_error("cannot read %s: %s; latchfs needs /proc to be mounted", link, strerror(-r));
		return r;
	}
	ret_path[length] = '\0';
	return 0;
}

static bool detach(char *mountpoint)
{
	if (umount2(mountpoint, MNT_DETACH | UMOUNT_NOFOLLOW) == 0)
		return true;
	char program[] = "fusermount3", flags[] = "-uzq";
	char *words[] = { program, flags, mountpoint, NULL };
	pid_t child;
	int status;
	return posix_spawnp(&child, program, NULL, NULL, words, environ) == 0 && waitpid(child, &status, 0) == child &&
	       status == 0;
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

/* Returns -EAGAIN once the dead mount is gone. */
static int clear_latchfs_mount(int fd, struct mount_entry *mount)
{
	struct statfs status;
	if (fstatfs(fd, &status) == 0 || (errno != ENOTCONN && errno != ECONNABORTED)) {
		log_error("%s is already mounted on %s; unmount it first", mount->source, mount->mountpoint);
		return -EBUSY;
	}
	if (!detach(mount->mountpoint))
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

static bool is_mounted(const char *directory)
{
	int fd = open(directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (fd < 0)
		return errno != ENOENT;
	char path[PATH_MAX];
	struct mount_entry mount;
	bool mounted =
		path_of(fd, path) == 0 &&
		(strcmp(path, "/") == 0 || (mountinfo_of_fd(fd, &mount) == 0 && strcmp(mount.mountpoint, path) == 0));
	close(fd);
	return mounted;
}

static bool is_file_system_above(const struct mntent *entry, const char *path)
{
	return entry->mnt_dir[0] == '/' && is_within(path, entry->mnt_dir) && !strstr(entry->mnt_type, "latchfs") &&
	       strcmp(entry->mnt_type, MNTTYPE_SWAP) != 0 && strcmp(entry->mnt_type, MNTTYPE_IGNORE) != 0;
}

/* The directory under an absent file system is this host's alone: a volume made there would lock nothing. */
static int check_fstab(const char *backing)
{
	FILE *table = setmntent("/etc/fstab", "re");
	if (!table)
		return 0;
	int r = 0;
	for (const struct mntent *entry; r == 0 && (entry = getmntent(table));) {
		if (is_file_system_above(entry, backing) && !is_mounted(entry->mnt_dir)) {
			log_error("the backing %s is on %s, which /etc/fstab lists but is not mounted; mount it "
				  "first (at boot, with x-systemd.requires-mounts-for=%s)",
				  backing, entry->mnt_dir, entry->mnt_dir);
			r = -ENOMEDIUM;
		}
	}
	endmntent(table);
	return r;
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
	int r = places_make_absolute(typed, places->backing_path);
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
	if (is_within(places->mountpoint, places->backing_path) &&
	    strcmp(places->mountpoint, places->backing_path) != 0) {
		log_error("the mount point %s is inside the backing %s, so the mount would contain itself; choose one "
			  "outside it, or the backing itself",
			  places->mountpoint, places->backing_path);
		return -ELOOP;
	}
	return 0;
}

int places_open(const char *backing, const char *mountpoint, struct places *ret_places)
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
