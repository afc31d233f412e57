/* Waiting for another thread to reach a state. */
#pragma once

#include "support/clock.h"
#include "tests/unit/unit.h"

#include <unistd.h>

enum { AWAIT_POLL_US = 200, AWAIT_MS = 10000 };

/* Fails the test if the condition does not come true in time, by a clock that no rig stops. */
#define AWAIT(condition)                                                                                               \
	do {                                                                                                           \
		int64_t give_up_ms = clock_read_ms(CLOCK_MONOTONIC_RAW) + AWAIT_MS;                                    \
		while (!(condition)) {                                                                                 \
			if (clock_read_ms(CLOCK_MONOTONIC_RAW) > give_up_ms)                                           \
				fail_msg("never came true: %s", #condition);                                           \
			usleep(AWAIT_POLL_US);                                                                         \
		}                                                                                                      \
	} while (0)
