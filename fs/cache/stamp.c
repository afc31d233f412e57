#include "fs/cache/stamp.h"

#include "core/timing.h"
#include "support/clock.h"

#include <stdlib.h>

enum { COARSEST_TICK_MS = 2000, COARSEST_FINE_TICK_MS = 500, DRIFT_PERCENT = 5 };

/* A file can be given any time, so this leaves room for sums. */
static int64_t milliseconds_of(struct timespec time)
{
	const int64_t farthest_s = INT64_C(1) << 40;
	return later(earlier(time.tv_sec, farthest_s), -farthest_s) * 1000 + time.tv_nsec / 1000000;
}

/* `at_ms` may lie before the reading or after it. */
static int64_t least_reading_at(const struct server_clock *clock, int64_t at_ms)
{
	int64_t passed_ms = at_ms - clock->seen_ms;
	return clock->server_ms + passed_ms - llabs(passed_ms) * DRIFT_PERCENT / 100;
}

/* A time from before the server's clock was put back would overstate it. This host's own clock limits that harm. */
void server_clock_observe(struct server_clock *clock, struct timespec changed)
{
	struct server_clock reading = { earlier(milliseconds_of(changed), clock_read_ms(CLOCK_REALTIME)),
					clock_now_ms() };
	if (!clock->seen_ms || reading.server_ms > least_reading_at(clock, reading.seen_ms))
		*clock = reading;
}

static bool is_same_time(struct timespec a, struct timespec b)
{
	return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

static bool matches(const struct stamp *stamp, const struct stat *attributes)
{
	return stamp->seen_ms && stamp->size == attributes->st_size &&
	       is_same_time(stamp->changed, attributes->st_ctim) && is_same_time(stamp->modified, attributes->st_mtim);
}

static bool was_old_when_cached(const struct stamp *stamp, const struct server_clock *clock)
{
	int64_t tick_ms = stamp->has_fine_clock ? COARSEST_FINE_TICK_MS : COARSEST_TICK_MS;
	return clock->seen_ms && least_reading_at(clock, stamp->cached_ms) - milliseconds_of(stamp->changed) > tick_ms;
}

/* The file's own time is a reading too, so one that has stood still for long enough needs no other. */
bool stamp_proves_unchanged(struct stamp *stamp, const struct server_clock *clock, const struct stat *attributes)
{
	if (!matches(stamp, attributes))
		return false;
	struct server_clock own = { milliseconds_of(stamp->changed), stamp->seen_ms };
	if (was_old_when_cached(stamp, clock) || was_old_when_cached(stamp, &own))
		stamp->is_settled = true;
	return stamp->is_settled;
}

void stamp_renew(struct stamp *stamp, const struct stat *attributes)
{
	int64_t now_ms = clock_now_ms();
	if (!matches(stamp, attributes))
		*stamp = (struct stamp){ attributes->st_ctim, attributes->st_mtim, attributes->st_size,
					 .seen_ms = now_ms };
	stamp->cached_ms = now_ms;
}
