#include "fs/cli/daemonize.h"

#include "fs/cli/arguments.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static int await_child(pid_t child, int from_child)
{
	char byte;
	int status;
	if (TEMP_FAILURE_RETRY(read(from_child, &byte, 1)) == 1)
		return EXIT_SUCCESS;
	if (TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0)
		return EXIT_SYSTEM;
	/* A daemon that exits has written the lines from before the fork, so this process does not flush its copy. */
	if (WIFSIGNALED(status)) {
		log_error("the daemon ended before the mount worked: %s", strsignal(WTERMSIG(status)));
		log_flush();
	}
	return WIFEXITED(status) && WEXITSTATUS(status) ? WEXITSTATUS(status) : EXIT_MOUNT_FAILED;
}

static void close_inherited(int kept_fd)
{
	bool is_open = kept_fd > STDERR_FILENO && fcntl(kept_fd, F_GETFD) >= 0;
	int first_above = is_open ? kept_fd + 1 : STDERR_FILENO + 1;
	for (int fd = STDERR_FILENO + 1; is_open && fd < kept_fd; fd++)
		close(fd);
	closefrom(first_above);
}

int daemonize_fork(int kept_fd)
{
	/* An inherited descriptor may be a pipe that someone reads to its end, or may hold a lock. */
	close_inherited(kept_fd);
	int ends[2];
	if (pipe2(ends, O_CLOEXEC) < 0)
		return -errno;
	pid_t child = fork();
	if (child < 0)
		return -errno;
	close(ends[child == 0 ? 0 : 1]);
	if (child == 0)
		return ends[1];
	_exit(await_child(child, ends[0]));
}

bool daemonize_pause(int caller, int milliseconds)
{
	struct pollfd watch = { .fd = caller };
	return poll(&watch, 1, milliseconds) <= 0;
}

int daemonize_detach(int caller)
{
	int null = open("/dev/null", O_RDWR | O_CLOEXEC);
	if (null < 0)
		return -errno;
	/* No sooner, as an automounter lets only its own process group touch the mount point. */
	int r = setsid() < 0 ? -errno : 0;
	for (int fd = STDIN_FILENO; r == 0 && fd <= STDERR_FILENO; fd++)
		r = dup2(null, fd) < 0 ? -errno : 0;
	close(null);
	if (r == 0 && write(caller, "", 1) < 0)
		r = -errno;
	return r;
}
