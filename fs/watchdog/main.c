/* latchwatch: does what a daemon cannot once it has been killed. fs/fuse/watchdog.h says why it is needed.
 *
 * It is a program of its own, with another name, so that pidof(1) and pkill(1) do not take it for the daemon. */
#include "fs/locks/kill_list.h"
#include "fs/watchdog/protocol.h"
#include "support/log.h"
#include "support/syscall.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <unistd.h>

/* Blocks every signal, as a service manager sends SIGTERM to both and may yet have to kill the daemon. Returns a
 * descriptor that is readable once the daemon has died, or -errno. */
static int watch_parent(void)
{
	sigset_t all, death;
	sigfillset(&all);
	sigemptyset(&death);
	sigaddset(&death, SIGUSR1);
	if (sigprocmask(SIG_SETMASK, &all, NULL) < 0 || prctl(PR_SET_PDEATHSIG, SIGUSR1) < 0)
		return -errno;
	int fd = signalfd(-1, &death, SFD_CLOEXEC);
	return fd < 0 ? -errno : fd;
}

/* The kernel sends it in the parent's name. One that an administrator sends must not end the mount. */
static bool takes_death_signal(int signals, pid_t daemon)
{
	struct signalfd_siginfo signal;
	return read(signals, &signal, sizeof signal) == sizeof signal && (pid_t)signal.ssi_pid == daemon;
}

/* Returns whether the daemon meant to end. */
static bool await_end(int signals, pid_t daemon)
{
	for (bool was_announced = false;;) {
		struct pollfd events[] = {
			{ .fd = WATCHDOG_LIFELINE_FD, .events = POLLIN },
			{ .fd = signals, .events = POLLIN },
		};
		char byte;
		if (poll(events, 2, -1) < 0)
			continue; /* memory is short */
		if (events[0].revents && read(WATCHDOG_LIFELINE_FD, &byte, 1) == 1)
			was_announced = true;
		else if (events[0].revents || takes_death_signal(signals, daemon))
			return was_announced;
	}
}

static void report(const char *mountpoint, pid_t daemon, bool was_announced, int killed)
{
	if (!was_announced)
		log_error("the daemon (pid %d) has crashed or was killed, and its locks pass on after one lease; if %s "
			  "now gives ENOTCONN, end the programs that use it, run `umount '%s'` and mount it again",
			  daemon, mountpoint, mountpoint);
	if (killed < 0)
		log_error("cannot kill every holder of a lock on %s: %s", mountpoint, strerror(-killed));
	else if (killed > 0)
		log_warning("killed %d processes that had locks on %s (onlost=kill)", killed, mountpoint);
}

static int watch(const char *mountpoint, bool to_syslog)
{
	pid_t daemon = getppid();
	struct kill_list *list = NULL;
	int r = fcntl(WATCHDOG_KILL_LIST_FD, F_GETFD) < 0 ? 0 : kill_list_map(WATCHDOG_KILL_LIST_FD, &list);
	int signals = r < 0 ? r : watch_parent();
	r = first_error(signals < 0 ? signals : 0, log_start(to_syslog ? LOG_TO_SYSLOG : LOG_TO_STDERR));
	if (r < 0) {
		log_error("the watchdog cannot start: %s", strerror(-r));
		return r;
	}

	bool was_announced = await_end(signals, daemon);
	/* First, as a holder that waits for the mount in execve would keep its killer waiting. */
	if (write(WATCHDOG_ABORT_FD, "1", 1) < 0)
		log_error("cannot abort the connection of %s: %s", mountpoint, strerror(errno));
	report(mountpoint, daemon, was_announced, list ? kill_list_kill(list) : 0);
	return 0;
}

int main(int count, char **words)
{
	struct stat lifeline;
	if (count < 2 || words[1][0] != '/' || fstat(WATCHDOG_LIFELINE_FD, &lifeline) < 0 ||
	    !S_ISFIFO(lifeline.st_mode)) {
		fputs(WATCHDOG_PROGRAM ": only latchfs runs this program; see latchfs(8)\n", stderr);
		return EXIT_FAILURE;
	}
	prctl(PR_SET_NAME, WATCHDOG_PROGRAM); /* for ps, as it is run from a descriptor */
	log_open_queued("latchfs");
	int r = watch(words[1], count > 2);
	log_flush();
	return r < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
