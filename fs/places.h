/* The two directories of a mount, and every reason to refuse them. */
#pragma once

#include "support/backing.h"

struct places {
	int backing_fd;					   /* to close, unless negative */
	char backing_path[PATH_MAX], mountpoint[PATH_MAX]; /* canonical */
	struct backing backing;
};

/* Clears a dead latchfs mount from the mount point first. Returns 0, or -errno after logging why. */
int places_open(const char *backing, const char *mountpoint, struct places *ret_places);

/* Joins `path` to the working directory, and leaves its symbolic links alone. Returns 0 or -errno. */
int places_make_absolute(const char *path, char ret_path[PATH_MAX]);
