/* Bounds the memory for cached files. The daemon needs a node for each file that the kernel remembers, and the kernel
 * forgets only when its own memory runs short. So past cache_files it is made to forget those that are not in use. */
#pragma once

#include "support/pool.h"

#include <stdatomic.h>
#include <stdint.h>

struct mount;

struct pruner {
	atomic_bool is_running; /* whoever sets it has the job */
	atomic_ullong links;	/* tree.links_recorded when it last ended */
	struct job job;
};

/* After each request. It reads two atomics while the files are few, and never blocks. */
void prune_if_needed(struct mount *mount);
