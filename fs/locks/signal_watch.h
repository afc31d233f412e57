/* For a request that waits as on a hard NFS mount, where only a fatal signal ends the wait. The kernel would not
 * restart the call after another, and a shell takes EINTR from a write for a failure. But a request gets one INTERRUPT
 * at most:
 *
 *   SIGCHLD   INTERRUPT comes, and the wait goes on
 *   SIGKILL   nothing comes, and the process stays in state D until the reply
 *
 * Direct I/O and read-ahead get none at all. So the caller's pending signals are polled. If they cannot be read, any
 * INTERRUPT counts.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct signal_watch {
	pid_t thread;		 /* the caller's, or 0 */
	bool is_read_ahead;	 /* so the thread may end without waiting for it */
	int64_t poll_ms;	 /* when to look again; these three: the waiting thread */
	atomic_bool interrupted; /* for the request's interrupt callback to set */
};

void signal_watch_begin(struct signal_watch *watch, pid_t thread, bool is_read_ahead);
/* Call it after each wake-up, and at `poll_ms`. It may read /proc, so hold no lock. */
bool signal_watch_is_fatal(struct signal_watch *watch);
