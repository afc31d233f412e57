/* A flock belongs to an open file, and outlives the process that took it: `flock FILE sh -c 'job &'` leaves it with the
 * job. FUSE does not say who has an open file, so this is a good guess, for people. Both functions read /proc. */
#pragma once

#include "fs/locks/locks.h"

/* Whether the process that locked through the handle is still running, and not another with its pid. */
bool heir_is_taker(struct locks *locks, struct handle *handle, int32_t pid);
/* The process that most likely has the handle now, or 0. */
int32_t heir_find(struct locks *locks, struct handle *handle);
