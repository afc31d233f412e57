/* Which system call a request is for. FUSE does not say, so the GETATTR of a permission check looks like that of a
 * stat. /proc/TID/syscall tells, to a daemon that may trace the caller. Knowing it only saves requests. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* Once for the process, before it has threads that serve. Until then nothing is known. */
void intent_init(void);

/* Whether the thread is known to be in a call that shows it no attributes. It must be waiting for a GETATTR. Call it
 * as the daemon. */
bool intent_shows_no_attributes(pid_t thread);
