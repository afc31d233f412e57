/* The file system together with its connection to the kernel. */
#pragma once

#include "core/container_of.h"
#include "fs/fuse/watchdog.h"
#include "fs/fuse/workers.h"
#include "fs/ops/filesystem.h"

struct mount {
	struct filesystem filesystem;
	struct fuse_session *session;
	struct workers workers;
	struct watchdog watchdog;
};

static inline struct mount *mount_of(struct filesystem *filesystem)
{
	return CONTAINER_OF(filesystem, struct mount, filesystem);
}
