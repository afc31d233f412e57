/* Everything that one mount keeps. Each part is private to the file named after it. */
#pragma once

#include "fs/backing/policy.h"
#include "fs/cache/dentries.h"
#include "fs/cache/dirty.h"
#include "fs/cache/refresh.h"
#include "fs/fuse/session.h"
#include "fs/fuse/watchdog.h"
#include "fs/fuse/workers.h"
#include "fs/locks/locks.h"
#include "fs/ops/estale_retry.h"
#include "fs/tree/handle.h"
#include "fs/tree/node.h"

#include <errno.h>

struct filesystem {
	const struct filesystem_config *config;
	struct fuse_session *session;
	struct recipe recipe;
	uid_t uid; /* the daemon's own */
	gid_t gid;
	bool impersonates;  /* it runs as root for other users too */
	bool maps_uncached; /* the kernel can map a file that was opened past its cache; set before the first request */
	atomic_bool closing; /* nothing more may be written, as the last publish has begun */

	struct node_tree nodes;
	struct handle_table handles;
	struct coherence coherence;
	struct dirty_handles dirty;
	struct promises promises;
	struct retries retries;
	struct filesystem_locks locks;

	struct workers workers;
	struct undertaker undertaker;
};

/* Replies with 0 or -errno. ENOSYS from the backing would make the kernel stop sending that kind of request. */
static inline void reply_status(fuse_req_t request, int result)
{
	fuse_reply_err(request, result == -ENOSYS ? EOPNOTSUPP : -result);
}

/* A system call's result, with -errno in place of -1. */
static inline ssize_t or_errno(ssize_t result)
{
	return result < 0 ? -errno : result;
}

static inline struct filesystem *filesystem_of(fuse_req_t request)
{
	return fuse_req_userdata(request);
}
