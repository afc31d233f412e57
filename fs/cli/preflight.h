/* The two directories of a mount, and every reason to refuse them. */
#pragma once

#include "support/backing.h"

struct places {
	int backing_fd;					   /* to close, unless negative */
	char backing_path[PATH_MAX], mountpoint[PATH_MAX]; /* canonical */
	struct backing backing;
};

/* Clears a dead latchfs mount from the mount point first. For /dev/fd/N it finds where that is mounted.
 * Returns 0, or -errno after logging why. */
int preflight_open(const char *backing, const char *mountpoint, struct places *ret_places);
