/* Everything that one mount keeps. Each part is private to the file named after it. */
#pragma once

#include "fs/coherence.h"
#include "fs/filesystem.h"
#include "fs/handle.h"
#include "fs/locks.h"
#include "fs/node.h"
#include "fs/promise.h"
#include "fs/recipe.h"
#include "fs/retry.h"

struct filesystem {
	const struct filesystem_config *config;
	struct fuse_session *session;
	struct recipe recipe;
	bool impersonates; /* it runs as root for other users too */

	struct node_tree nodes;
	struct handle_table handles;
	struct coherence coherence;
	struct promises promises;
	struct retries retries;
	struct filesystem_locks locks;

	struct serving *serving;
};

static inline struct filesystem *filesystem_of(fuse_req_t request)
{
	return fuse_req_userdata(request);
}
