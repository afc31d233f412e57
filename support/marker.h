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

/* The same with a given id. */
int marker_restore(const char *directory, const struct marker *marker, struct found_marker *ret_found);

/* Each of these returns 0 or -errno. */

/* Makes and removes a hidden file, as only that shows whether a file server lets this user write there. */
int marker_try_directory(const char *directory);
int marker_remove(const char *directory);
/* Gives the marker another hidden name, for the caller to unlink or to put back with its inode number intact. */
int marker_set_aside(const char *directory, char ret_path[PATH_MAX]);
int marker_put_back(const char *directory, const char *path);

bool marker_is_volume_id(const char *text);

/* Looks for a marker in the first few thousand entries below `directory`, nearest first. */
bool marker_exists_below(const char *directory, char ret_root[PATH_MAX]);
