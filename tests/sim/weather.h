/* Chooses each schedule's faults, and when they strike. */
#pragma once

#include "tests/sim/hosts.h"

/* Returns when the faults should stop. */
int64_t weather_setup(const struct store_model *store);
/* Something has just happened at which a fault would be awkward, so one may follow. `host` may be NULL. */
void weather_provoke(struct host *host);
void weather_heal(void);
bool weather_may_cost_locks(void);
bool weather_was_short_of_memory(int64_t since);
