/* Starts the child process that acts when the daemon is killed or crashes: it aborts the FUSE connection, kills the
 * holders with onlost=kill, and logs what has happened. Its code is in fs/watchdog/.
 *
 * The kernel would abort the connection itself once /dev/fuse is closed, but that needs every thread to have ended.
 * One that waits for a request of its own mount, or for a backing that hangs, cannot. The mount would hang where it
 * should fail.
 */
#pragma once

#include "fs/fuse/connection.h"

#include <pthread.h>
#include <semaphore.h>
#include <sys/types.h>

struct watchdog_setup {
	int program_fd;
	const struct connection *connection;
	int kill_list_fd; /* or -1 */
	bool logs_to_syslog;
};

struct watchdog {
	struct watchdog_setup setup;
	pid_t pid; /* 0 if there is none */
	int lifeline;
	pthread_t parent;
	sem_t spawned, dismissed;
	int error; /* from `parent`, before `spawned` */
};

/* Before mounting, as the mount may cover it. Returns a descriptor or -errno. */
int watchdog_open_program(void);
/* Once it has mounted. Returns 0 or -errno. */
int watchdog_start(struct watchdog *watchdog, const struct watchdog_setup *setup);
/* The daemon is about to exit, and has logged why. The watchdog still does the rest. */
void watchdog_announce_exit(struct watchdog *watchdog);
/* After the unmount, or once the mount is dead. */
void watchdog_dismiss(struct watchdog *watchdog);
