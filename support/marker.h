/* The marker at a volume's root: which volume this is, how its files are named, and which lock service it uses. */
#pragma once

#include "core/error.h"

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

/* Hidden at the volume's root: the marker, and every name that starts with this and a dot. */
#define MARKER_NAME ".latchfs"

enum { MARKER_FORMAT = 1, MARKER_BYTES = 4096, VOLUME_ID_DIGITS = 32 };

struct marker {
	char volume[VOLUME_ID_DIGITS + 1];
	bool path_keys;
	uint64_t service; /* 0: the volume is mounted with -o local */
};

/* Returns 0, or -EBADMSG with words that follow "the marker PATH". */
int marker_parse(const char *text, size_t length, struct marker *ret_marker, char error[ERROR_BYTES]);

struct found_marker {
	struct marker marker;
	char root[PATH_MAX]; /* the directory that it is in, with no final slash: "" for / */
	dev_t device;
	ino_t inode;
	char error[ERROR_BYTES];
};

/* Reads the nearest marker in or above `directory`, going no higher than `top`. Both are canonical.
 * Returns 0, -ENOENT if there is none, or another -errno with `root` and `error` set. */
int marker_find(const char *directory, const char *top, struct found_marker *ret_found);

/* Creates a marker with a new volume id, unless another host is quicker, and reads whichever stands. Returns 0, or
 * -errno with `root` and `error` set. */
int marker_create(const char *directory, bool path_keys, uint64_t service, struct found_marker *ret_found);

/* Looks for a marker in the first few thousand entries below `directory`, nearest first. */
bool marker_exists_below(const char *directory, char ret_root[PATH_MAX]);
