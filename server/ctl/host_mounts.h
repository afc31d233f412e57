/* This host's latchfs mounts: those in the kernel's table, and those that fstab asks for in vain. */
#pragma once

#include "server/ctl/options.h"

#include <jansson.h>
#include <limits.h>
#include <sys/types.h>

enum mount_condition {
	MOUNT_UNASKED, /* only while the list is made */
	MOUNT_ANSWERS,
	MOUNT_DEAD, /* or it fails in another way */
	MOUNT_HUNG,
	MOUNT_MISSING, /* in fstab, and not mounted */
	MOUNT_DENIED,  /* another user's */
};

struct host_mount {
	char mountpoint[PATH_MAX];
	dev_t device;
	enum mount_condition condition;
	json_t *status;		 /* NULL unless it answers */
	int code;		 /* what mount_read_status returns, or 0 if it is missing */
	char error[ERROR_BYTES]; /* why it does not answer */
};

struct host_mounts {
	struct host_mount *each;
	size_t count;
};

/* A mount names the servers to ask and the key file to read. A command that uses those must not take another user's
 * mount at its word. Other commands may ask one that has allow_other. */
enum whose_mounts { TRUSTED_MOUNTS, SHARED_MOUNTS_TOO };

/* Asks all mounts at once, or only the one that `path` is in unless that is NULL. A file system with several mount
 * points is listed once. A failure is logged. Free the list in either case. */
enum exit_status host_mounts_find(const struct ctl_options *options, const char *path, enum whose_mounts whose,
				  struct host_mounts *ret_mounts);
void host_mounts_free(struct host_mounts *mounts);
