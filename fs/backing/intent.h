/* Which system call a request is for. FUSE does not say, so a lookup for an open looks like one for a stat, and so does
 * the GETATTR of a permission check. /proc/TID/syscall tells, to a daemon that may trace the caller. Knowing it only
 * saves requests to the backing. */
#pragma once

#include <sys/types.h>

struct intent {
	enum intent_kind {
		INTENT_UNKNOWN,
		INTENT_OPEN,
		INTENT_CHANGE, /* of a name or of attributes; like an open, it shows its caller no attributes */
	} kind;
	int open_flags;
};

/* Once for the process, before it has threads that serve. Until then every intent is unknown. */
void intent_init(void);

/* The thread must be waiting for a LOOKUP or a GETATTR. Call it as the daemon. */
struct intent intent_of(pid_t thread);
