#pragma once

#include <stdint.h>
#include <stdlib.h>
#include <time.h>

static inline int64_t clock_read_ms(clockid_t clock)
{
	struct timespec now;
	if (clock_gettime(clock, &now) < 0)
		abort(); /* no lease can be judged */
	return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* CLOCK_BOOTTIME ignores clock steps and counts through a suspend, as a lease must. */
static inline int64_t clock_now_ms(void)
{
	return clock_read_ms(CLOCK_BOOTTIME);
}

/* This one stands still in a suspend, as the kernel's own time-outs do. */
static inline int64_t clock_awake_ms(void)
{
	return clock_read_ms(CLOCK_MONOTONIC);
}

static inline int64_t clock_awake_us(void)
{
	struct timespec now;
	if (clock_gettime(CLOCK_MONOTONIC, &now) < 0)
		abort();
	return (int64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

/* For a timed wait on `clock`. */
static inline struct timespec clock_deadline(clockid_t clock, int64_t wait_ms)
{
	struct timespec at;
	if (clock_gettime(clock, &at) < 0)
		abort();
	int64_t nanoseconds = at.tv_nsec + wait_ms * 1000000;
	return (struct timespec){ .tv_sec = at.tv_sec + nanoseconds / 1000000000, .tv_nsec = nanoseconds % 1000000000 };
}
