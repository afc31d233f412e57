/* A loop whose rounds each wait for a server, and so are better run side by side. */
#pragma once

#include "support/pool.h"

typedef void parallel_action(void *context, size_t index);

/* Runs `act` once for each index below `count`, on at most `most_threads`, and returns when all have ended. The caller
 * is one of those threads, so it gets on even if the pool is full or memory is short. */
void parallel_for(struct pool *pool, size_t count, size_t most_threads, parallel_action *act, void *context);
