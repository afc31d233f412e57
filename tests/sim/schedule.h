/* One schedule from start to end: work under faults, then the checks that all comes to rest. */
#pragma once

#include "tests/sim/servers.h"

/* Returns only if it passes; see world_fail. */
void schedule_run(uint64_t seed, const struct store_model *store);
