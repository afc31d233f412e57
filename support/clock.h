#pragma once

#include <stdint.h>
#include <stdlib.h>
#include <time.h>

/* CLOCK_BOOTTIME ignores clock steps and counts through a suspend, as a lease must. */
static inline int64_t clock_now_ms(void)
{
	struct timespec now;
	if (clock_gettime(CLOCK_BOOTTIME, &now) < 0)
		abort(); /* no lease can be judged */
	return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}
