/* Everything that one mount keeps. Only fs/ops/ and fs/fuse/ see it whole; each layer below gets its own part. */
#pragma once

#include "fs/locks/locks.h"
#include "fs/ops/detour.h"
#include "fs/ops/estale_retry.h"

struct filesystem {
	const struct filesystem_config *config;
	atomic_mount_phase phase;
	atomic_uint changes_in_hand; /* see change.h */
	atomic_ullong write_backs;   /* served so far; they show that a stop is getting on */

	struct policy policy;
	struct pool pool;
	struct tree tree;
	struct cache cache;
	struct health *health;
	struct locks *locks;
	struct retries retries;
	struct detours detours;
};

static inline struct filesystem *filesystem_of(fuse_req_t request)
{
	return fuse_req_userdata(request);
}
