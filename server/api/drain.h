/* Handing this member's slots to the others, after SIGTERM or `latchctl drain`. */
#pragma once

#include "core/error.h"
#include "server/api/api.h"

/* Does nothing if a drain has begun. Returns 0, or -errno with one line in `error`. */
int drain_begin(struct api *api, char error[ERROR_BYTES]);

/* While `api->draining`. Returns whether every slot has gone. If the other members leave too, the drain fails and
 * `api->draining` becomes false. */
bool drain_advance(struct api *api);

/* For a server that stops: refuses the call that waits for a drain, if there is one. */
void drain_abandon(struct api *api);
