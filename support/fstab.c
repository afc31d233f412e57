#include "support/fstab.h"

#include "support/mountinfo.h"
#include "support/path.h"

#include <errno.h>
#include <fcntl.h>
#include <mntent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool is_mounted(const char *directory)
{
	int fd = open(directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (fd < 0)
		return errno != ENOENT;
	struct mount_entry mount;
	/* An automount point that is still bare has failed to mount. */
	bool mounted = mountinfo_of_fd(fd, &mount) == 0 && strcmp(mount.mountpoint, directory) == 0 &&
		       strcmp(mount.type, "autofs") != 0;
	close(fd);
	return mounted;
}

static bool names_a_backing(const struct mntent *entry)
{
	return entry->mnt_dir[0] == '/' && !strstr(entry->mnt_type, "latchfs") &&
	       strcmp(entry->mnt_type, MNTTYPE_SWAP) != 0 && strcmp(entry->mnt_type, MNTTYPE_IGNORE) != 0;
}

static bool is_unmounted_above(const struct mntent *entry, const char *path, char ret_mountpoint[PATH_MAX])
{
	if (!realpath(entry->mnt_dir, ret_mountpoint))
		snprintf(ret_mountpoint, PATH_MAX, "%s", entry->mnt_dir);
	/* A chroot's table of mounts leaves out its root. */
	return (path_is_within(path, entry->mnt_dir) || path_is_within(path, ret_mountpoint)) &&
	       strcmp(ret_mountpoint, "/") != 0 && !is_mounted(ret_mountpoint);
}

bool fstab_lists_unmounted(const char *table, const char *path, char ret_mountpoint[PATH_MAX])
{
	FILE *file = setmntent(table, "re");
	if (!file)
		return false;
	bool found = false;
	for (const struct mntent *entry; !found && (entry = getmntent(file));)
		found = names_a_backing(entry) && is_unmounted_above(entry, path, ret_mountpoint);
	endmntent(file);
	return found;
}
