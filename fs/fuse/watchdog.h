/* A small child process that aborts the FUSE connection when the daemon is killed.
 *
 * The kernel would do so itself once /dev/fuse is closed, but that needs every thread to have ended. One that waits
 * for a request of its own mount, or for a backing that hangs, cannot. The mount would hang where it should fail.
 */
#pragma once

#include <pthread.h>
#include <semaphore.h>
#include <sys/types.h>

struct watchdog {
	pid_t pid; /* 0 if there is none */
	int lifeline;
	pthread_t parent;
	sem_t forked, dismissed;
	int abort_file, error; /* handed to and from `parent`, before `forked` */
};

/* Once it has mounted. Returns 0, or -errno if the connection's abort file cannot be had. */
int watchdog_start(struct watchdog *watchdog, const char *mountpoint);
/* After the unmount. */
void watchdog_dismiss(struct watchdog *watchdog);
