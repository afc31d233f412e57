/* Finds out whether a member is reachable at its --advertise address, before it joins. Mounts must reach every member,
 * so one that took slots at a wrong address would cost them all their locks.
 *
 * It asks that address for a ticket, as latchctl would. Only the process that issued a ticket can redeem it. */
#pragma once

#include "server/api/api.h"
#include "server/options.h"

struct self_check;

/* Both arguments must outlive it, and the store must be open. Returns NULL if memory is short. */
struct self_check *self_check_new(const struct server_options *options, struct api *api);
void self_check_free(struct self_check *check);

/* Never waits; the event thread calls it between batches of requests. It tries until it passes, and logs why not. */
bool self_check_has_passed(struct self_check *check, int64_t now);
