/* A mount that another program has made, and handed over as /dev/fd/N: a descriptor of /dev/fuse.
 *
 * The daemon still needs a path to that mount (fs/cache/own_mount.h), and is refused without one.
 *
 * Requests name their callers as the namespaces of that other program do, and nothing tells which those are. So the
 * daemon sends itself one request, the probe, and reads its own name in it. Other requests wait until then. If the pid
 * is not its own, every pid would name a stranger in /proc, so all are replaced by 0: a caller that cannot be seen. */
#pragma once

#include "fs/config.h"
#include "support/mountinfo.h"

#include <fuse_lowlevel.h>
#include <pthread.h>
#include <stdatomic.h>

struct mount;

enum { PROBE_NAME_BYTES = 48 };

enum given_state {
	GIVEN_TRUSTED, /* also for a mount that the daemon has made */
	GIVEN_UNPROBED,
	GIVEN_FOREIGN_PIDS,
	GIVEN_FOREIGN_USERS,
	GIVEN_UNREACHED,
};

struct given_device {
	_Atomic enum given_state state; /* changed under the mutex */
	pthread_mutex_t mutex;		/* no other lock is taken under it */
	pthread_cond_t probed;
	char probe_name[PROBE_NAME_BYTES]; /* an xattr; constant */
};

/* The N of "/dev/fd/N", or -1 for any other name. */
int given_device_number(const char *mountpoint);
/* Finds the descriptor's mount in this mount namespace. It sends no request. Returns 0, or -errno after logging why. */
int given_device_find(int fd, struct mount_entry *ret_mount);

/* Before the first request. It checks the mount's flags against the options. Returns 0, or -errno with one
 * line in `error`. */
int given_device_prepare(struct mount *mount, char error[ERROR_BYTES]);
/* Once INIT has been answered, and while the workers run. Returns 0, or -errno after logging why. */
int given_device_probe(struct mount *mount);
/* For every request, before anything reads its pid. It may wait for the probe. Returns false if the probe has
 * failed; the request has then been answered. */
bool given_device_screen(struct mount *mount, const struct fuse_buf *request);
