/* The refresh that comes between a grant and its caller, so that the next holder sees the last holder's work. */
#pragma once

#include "fs/cache/cache.h"

static inline bool freshness_covers(struct freshness have, struct freshness need)
{
	return have.grants >= need.grants && have.suspicions >= need.suspicions;
}

/* One grant's wish for a refresh. Several share the work for the volume. */
struct refresh {
	struct job job; /* see refresh_prepare */
	struct cache *cache;
	struct handle *handle; /* whose file's size is checked too, or NULL */
	struct freshness need;
	/* `result` is 0, or -errno if stale data may remain. It runs once, with no lock held. */
	void (*done)(struct refresh *refresh, int result);

	bool queued, withdrawn; /* these and the next: the refresh's mutex */
	LIST_ENTRY(refresh) entry;
};

/* Whether a grant through this handle needs a refresh. It reads only atomics. */
bool refresh_is_needed(struct cache *cache, struct handle *handle, struct freshness need);

/* Makes `refresh->job` ready, for kernel_run or the pool. The job may hang with the backing. It holds no thread while
 * it waits for another's refresh. This does not block. */
void refresh_prepare(struct refresh *refresh, struct cache *cache, struct handle *handle, struct freshness need,
		     void (*done)(struct refresh *refresh, int result));
/* Nobody waits for it any more. If it has yet to begin its work, `done` comes soon, with -ECANCELED. It is safe after
 * `done` too, and does not block. */
void refresh_withdraw(struct refresh *refresh);
