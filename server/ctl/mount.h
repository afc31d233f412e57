/* A latchfs mount as latchctl sees it. Its daemon or its backing may be dead or hung, so each wait has a deadline. */
#pragma once

#include "core/error.h"
#include "support/marker.h"

#include <jansson.h>
#include <limits.h>

/* Reads the status of the mount that `path` is in. Returns 0, or -errno: -ENODATA if it is in none, and -ETIMEDOUT. */
int mount_read_status(const char *path, int64_t timeout_ms, json_t **ret_status, char error[ERROR_BYTES]);

/* The first latchfs mount point on the way to `path`. It asks no daemon. Returns 0 or -errno. */
int mount_find_root(const char *path, int64_t timeout_ms, char ret_root[PATH_MAX]);

/* A file name in the status, with text_escape undone; "" if there is none. Returns `out`. */
char *mount_file_name(const json_t *status, const char *field, char out[PATH_MAX]);

/* The lock service that the mount belongs to, or NULL if it has none or has not met it yet. */
const char *mount_service(const json_t *status);

bool mount_uses_marker(const json_t *status, const struct marker *marker);

/* A mount of version 0.1.0 says nothing about its backing and its marker. This looks at both from outside, and
 * returns a new object with the fields `backing_state`, `backing_error` and `marker`, or NULL if memory is short. */
json_t *mount_examine_backing(const json_t *status, const char *path, int64_t timeout_ms);
