/* A latchfs mount as latchctl sees it. Its daemon or its backing may be dead or hung, so each wait has a deadline. */
#pragma once

#include "core/error.h"
#include "server/ctl/probe.h"
#include "support/marker.h"
#include "support/mountinfo.h"

#include <jansson.h>
#include <limits.h>

/* Reads the status of the mount that `path` is in. Returns 0, or -errno: -ENODATA if it is in none, and -ETIMEDOUT. */
int mount_read_status(const char *path, int64_t timeout_ms, json_t **ret_status, char error[ERROR_BYTES]);

/* The same in two halves, for asking several mounts at once. A covered mount gives -ENODATA. */
void mount_start_status(struct probe *probe, const char *mountpoint, dev_t device, int64_t timeout_ms);
int mount_finish_status(struct probe *probe, const char *path, json_t **ret_status, char error[ERROR_BYTES]);

/* Reads the file's system.latchfs.locks. Returns 0 or -errno: -ENODATA if the mount has no such attribute. */
int mount_read_locks(const char *path, int64_t timeout_ms, json_t **ret_reply);

bool mount_is_latchfs(const struct mount_entry *entry);

/* As realpath(3), but it works on a dead mount point. Returns 0 or -errno. */
int mount_resolve(const char *path, int64_t timeout_ms, char ret_path[PATH_MAX]);

/* The first latchfs mount point on the way to `path`. It asks no daemon. Returns 0 or -errno. */
int mount_find_root(const char *path, int64_t timeout_ms, char ret_root[PATH_MAX]);

/* A file name in the status, with text_escape undone; "" if there is none. Returns `out`. */
char *mount_file_name(const json_t *status, const char *field, char out[PATH_MAX]);

/* The lock service that the mount belongs to, or NULL if it has none or has not met it yet. */
const char *mount_service(const json_t *status);

bool mount_is_local(const json_t *status);
bool mount_can_lock(const json_t *status);
/* Also true if the mount has no key. */
bool mount_key_is_readable(const json_t *status);
bool mount_uses_marker(const json_t *status, const struct marker *marker);

/* Returns a new reference to an object with the fields `backing_state`, `backing_error` and `marker`, or NULL if memory
 * is short. A mount of version 0.1.0 has none of them in its status, so then this looks from outside. */
json_t *mount_examine_backing(json_t *status, const char *path, int64_t timeout_ms);
