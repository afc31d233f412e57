#include "fs/fuse/unmount.h"

#include <errno.h>
#include <spawn.h>
#include <sys/mount.h>
#include <sys/wait.h>
#include <unistd.h>

int unmount_detach(const char *mountpoint)
{
	if (umount2(mountpoint, MNT_DETACH | UMOUNT_NOFOLLOW) == 0)
		return 0;
	int refusal = -errno;
	if (refusal != -EPERM)
		return refusal;
	const char *words[] = { "fusermount3", "-uzq", mountpoint, NULL };
	pid_t child;
	int error = posix_spawnp(&child, words[0], NULL, NULL, (char **)words, environ);
	if (error)
		return -error;
	int status;
	if (TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0)
		return -errno;
	return status == 0 ? 0 : refusal;
}

int unmount_if_unused(const char *mountpoint)
{
	return umount2(mountpoint, UMOUNT_NOFOLLOW) < 0 ? -errno : 0;
}
