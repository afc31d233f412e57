/* How the daemon starts its watchdog: WATCHDOG_PROGRAM MOUNTPOINT [syslog], with these descriptors. */
#pragma once

#define WATCHDOG_PROGRAM "latchwatch"

enum {
	WATCHDOG_LIFELINE_FD = 0,  /* a pipe; a byte says that the daemon means to end */
	WATCHDOG_ABORT_FD = 1,	   /* the connection's abort file, or /dev/null */
	WATCHDOG_PROGRAM_FD = 3,   /* what it is run from */
	WATCHDOG_KILL_LIST_FD = 4, /* open only with onlost=kill */
};
