/* The file system together with its connection to the kernel. */
#pragma once

#include "core/container_of.h"
#include "fs/fuse/given_device.h"
#include "fs/fuse/prune.h"
#include "fs/fuse/watchdog.h"
#include "fs/fuse/workers.h"
#include "fs/ops/filesystem.h"

struct mount {
	struct filesystem filesystem;
	struct fuse_session *session;
	struct connection connection;
	struct given_device given;
	struct workers workers;
	struct pruner pruner;
	struct watchdog watchdog;

	/* See ending.h. A stop that hangs before it has counted the holders must assume that there are some. */
	atomic_bool has_holders;
	atomic_int last_holder;
};

static inline struct mount *mount_of(struct filesystem *filesystem)
{
	return CONTAINER_OF(filesystem, struct mount, filesystem);
}
