#include "fs/fuse/watchdog.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/mount.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

/* Root need not rely on the control file system being mounted: it makes a mount that is attached nowhere. */
static int open_control_directory(void)
{
	int context = (int)syscall(SYS_fsopen, "fusectl", FSOPEN_CLOEXEC), fd = -1;
	if (context >= 0 && syscall(SYS_fsconfig, context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) == 0)
		fd = (int)syscall(SYS_fsmount, context, FSMOUNT_CLOEXEC, 0);
	if (context >= 0)
		close(context);
	return fd >= 0 ? fd : open("/sys/fs/fuse/connections", O_PATH | O_CLOEXEC);
}

/* A connection is named by its device number, which a stat that asks for nothing else gets without a request. */
static int open_abort_file(const char *mountpoint)
{
	struct statx mount;
	int directory = statx(AT_FDCWD, mountpoint, AT_STATX_DONT_SYNC, 0, &mount) < 0 ? -1 : open_control_directory();
	if (directory < 0)
		return -errno;
	char name[sizeof "4294967295/abort"];
	snprintf(name, sizeof name, "%u/abort", mount.stx_dev_minor);
	int fd = openat(directory, name, O_WRONLY | O_CLOEXEC), error = errno;
	close(directory);
	return fd < 0 ? -error : fd;
}

/* A shell holds none of the daemon's memory or descriptors, and is not mistaken for it by name. SIGTERM, which a
 * service manager sends to both, only ends it: the daemon then still has data to publish. */
static _Noreturn void attend(int lifeline, int abort_file)
{
	sigset_t none;
	sigemptyset(&none);
	int null = open("/dev/null", O_WRONLY | O_CLOEXEC);
	if (setsid() >= 0 && prctl(PR_SET_PDEATHSIG, SIGUSR1) == 0 && sigprocmask(SIG_SETMASK, &none, NULL) == 0 &&
	    dup2(lifeline, STDIN_FILENO) >= 0 && dup2(abort_file, STDOUT_FILENO) >= 0 &&
	    dup2(null, STDERR_FILENO) >= 0) {
		closefrom(STDERR_FILENO + 1);
		execle("/bin/sh", "sh", "-c", "trap 'echo 1; exit' USR1; read line", NULL, (char *[]){ NULL });
	}
	_exit(1);
}

int undertaker_start(struct undertaker *undertaker, const char *mountpoint)
{
	int ends[2], abort_file = open_abort_file(mountpoint);
	if (abort_file < 0)
		return abort_file;
	int r = pipe2(ends, O_CLOEXEC) < 0 ? -errno : 0;
	if (r == 0) {
		pid_t pid = fork();
		if (pid == 0)
			attend(ends[0], abort_file);
		r = pid < 0 ? -errno : 0;
		close(ends[0]);
		if (r < 0)
			close(ends[1]);
		else
			*undertaker = (struct undertaker){ pid, ends[1] };
	}
	close(abort_file);
	return r;
}

void undertaker_dismiss(struct undertaker *undertaker)
{
	if (undertaker->pid == 0)
		return;
	close(undertaker->lifeline);
	waitpid(undertaker->pid, NULL, 0);
}
