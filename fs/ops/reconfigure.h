/* How a remount reaches the daemon: an ioctl(2) on a directory of the mount. Unlike setxattr(2), that passes a
 * read-only mount. The two ends may be of different releases, so another layout needs another number. */
#pragma once

#include "core/error.h"

#include <limits.h>
#include <stdint.h>
#include <sys/ioctl.h>

enum { REMOUNT_SLOPPY = 1, REMOUNT_CHECK_ONLY = 2 };

/* Each text ends in a NUL. Some architectures allow an ioctl no more than 8191 bytes. */
struct remount_request {
	uint32_t flags;
	char options[5120];   /* as typed */
	char shown[1024];     /* the mount's options in the caller's table of mounts */
	char directory[2040]; /* where relative paths start; "" if not known */
};

enum remount_outcome { REMOUNT_DONE, REMOUNT_BAD_OPTION, REMOUNT_FAILED };

struct remount_reply {
	uint32_t outcome;	   /* enum remount_outcome */
	char message[ERROR_BYTES]; /* the cause; after REMOUNT_DONE, a warning or "" */
};

union remount_message {
	struct remount_request request;
	struct remount_reply reply;
};

/* Fails with EPERM for a caller who may not remount, and with ENOTTY on a mount of release 0.1.0. */
#define REMOUNT_IOCTL _IOWR('l', 0xf5, union remount_message)
