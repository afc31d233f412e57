/* The applications: threads that open, lock, write, unlock and close at random. */
#pragma once

#include "tests/sim/ledger.h"

enum pace {
	PACE_WORK,
	PACE_FREEZE, /* start no call, and keep every lock */
	PACE_LEAVE,  /* close every file and exit */
	PACE_PROBE,  /* one process locks all of every file, and exits */
};

void callers_setup(void);
void callers_start(struct host *host);
void callers_stop(const struct host *host);
void callers_set_pace(enum pace pace);
/* Whether every thread has exited, and each of its files is released. */
bool callers_have_left(void);

/* The handle's locks are lost, so it can only be closed. */
void callers_fence(uint64_t handle);
/* When the last close of the handle returned, if its RELEASE was to follow at once; otherwise NEVER. */
int64_t callers_closed_at(uint64_t handle);
/* Whether the handle's last reference has gone. */
bool callers_have_dropped(uint64_t handle);
void callers_move(const struct host *host, const struct moves *moves);
