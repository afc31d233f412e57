/* The mounts' tokens of coherent files: wanted, refreshed, used and given up as fs/locks does it. */
#pragma once

#include "tests/sim/callers.h"

void tokens_setup(void);
void tokens_start(struct host *host);
void tokens_stop(const struct host *host);
/* At PACE_PROBE every token is wanted, and asked for again as soon as it has gone. */
void tokens_set_pace(enum pace pace);
/* What the pace has yet to bring about, or NULL. */
const char *tokens_missing(void);
void tokens_move(const struct host *host, const struct moves *moves);

/* The session's hook. */
void tokens_on_recall(void *host, uint64_t handle);
/* Returns whether the handle is a token's. */
bool tokens_on_loss(struct host *host, uint64_t handle);
/* Has the host give up each token that is in doubt. */
void tokens_mind_doubt(struct host *host);
