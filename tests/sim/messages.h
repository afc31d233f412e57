/* Messages as the simulation keeps and shows them. */
#pragma once

#include "core/message.h"
#include "tests/sim/world.h"

/* Deep copies that last until the schedule ends. `as_json` sends them through core/wire.h on the way. */
const struct request *request_copy(const struct request *request, bool as_json);
const struct reply *reply_copy(const struct reply *reply, bool as_json);

void request_trace(const struct machine *machine, const char *what, unsigned number, const struct request *request);
void reply_trace(const struct machine *machine, const char *what, unsigned number, const struct reply *reply);

/* Good until the next call. */
const char *lock_text(const struct lock *lock);
/* A key without its volume. */
const char *key_text(const char *key);
