#include "fs/fuse/watchdog.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/mount.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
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

/* A shell holds none of the daemon's memory or descriptors, and is not mistaken for it by name. It ignores the SIGTERM
 * that a service manager sends to both, as the daemon may yet have to be killed. */
static _Noreturn void attend(int lifeline, int abort_file)
{
	sigset_t none;
	sigemptyset(&none);
	signal(SIGTERM, SIG_IGN);
	if (setsid() < 0 || prctl(PR_SET_PDEATHSIG, SIGUSR1) < 0 || sigprocmask(SIG_SETMASK, &none, NULL) < 0)
		_exit(EXIT_FAILURE);
	int null = open("/dev/null", O_WRONLY | O_CLOEXEC);
	if (dup2(lifeline, STDIN_FILENO) < 0 || dup2(abort_file, STDOUT_FILENO) < 0 || dup2(null, STDERR_FILENO) < 0)
		_exit(EXIT_FAILURE);
	closefrom(STDERR_FILENO + 1);
	execle("/bin/sh", "sh", "-c", "trap 'echo 1; exit' USR1; read line", NULL, (char *[]){ NULL });
	_exit(EXIT_FAILURE);
}

static int fork_child(struct watchdog *watchdog)
{
	int ends[2];
	if (pipe2(ends, O_CLOEXEC) < 0)
		return -errno;
	pid_t pid = fork();
	if (pid == 0)
		attend(ends[0], watchdog->abort_file);
	int r = pid < 0 ? -errno : 0;
	close(ends[0]);
	if (r < 0) {
		close(ends[1]);
		return r;
	}
	watchdog->pid = pid;
	watchdog->lifeline = ends[1];
	return 0;
}

static void await(sem_t *semaphore)
{
	while (sem_wait(semaphore) < 0)
		; /* only a signal can fail it */
}

/* The child is signalled when the thread that forked it has ended. Any ordinary thread may never get that far:
 *
 *   kill -9   ends the other threads, and leaves this one as the last user of the descriptor table
 *   do_exit   exit_files closes a file of the backing, and waits for its FLUSH
 *   do_exit   exit_notify, which sends the signal, comes after that
 *
 * So a thread is kept for this alone, with an empty descriptor table of its own. */
static void *be_parent(void *context)
{
	struct watchdog *watchdog = context;
	int r = fork_child(watchdog);
	if (r == 0 && syscall(SYS_close_range, 0, ~0U, CLOSE_RANGE_UNSHARE) < 0)
		r = -errno;
	watchdog->error = r;
	sem_post(&watchdog->forked);
	if (watchdog->pid)
		await(&watchdog->dismissed);
	return NULL;
}

int watchdog_start(struct watchdog *watchdog, const char *mountpoint)
{
	watchdog->abort_file = open_abort_file(mountpoint);
	if (watchdog->abort_file < 0)
		return watchdog->abort_file;
	sem_init(&watchdog->forked, 0, 0);
	sem_init(&watchdog->dismissed, 0, 0);
	int r = -pthread_create(&watchdog->parent, NULL, be_parent, watchdog);
	if (r == 0) {
		await(&watchdog->forked);
		r = watchdog->error;
		if (!watchdog->pid)
			pthread_join(watchdog->parent, NULL);
	}
	close(watchdog->abort_file);
	return r;
}

void watchdog_dismiss(struct watchdog *watchdog)
{
	if (watchdog->pid == 0)
		return;
	close(watchdog->lifeline);
	(void)TEMP_FAILURE_RETRY(waitpid(watchdog->pid, NULL, 0));
	sem_post(&watchdog->dismissed);
	pthread_join(watchdog->parent, NULL);
}
