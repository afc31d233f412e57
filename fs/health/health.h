/* Checks, on a timer and on request, that the backing answers and still has the volume's marker. It logs each change,
 * and takes up a backing that has died and is mounted again. */
#pragma once

#include "fs/cache/cache.h"
#include "fs/health/report.h"

/* A check that takes longer is reported as BACKING_HUNG. */
enum { HEALTH_PATIENCE_MS = 2000 };

struct health;

typedef void health_listener(void *context, const struct health_report *report);

/* Returns 0 or -errno. */
int health_start(struct cache *cache, struct health **ret_health);
/* The one listener runs after every check, with no lock held. */
void health_listen(struct health *health, health_listener *listener, void *context);
/* No listener runs once it has returned. It does not wait for the backing, and may be called again. */
void health_stop(struct health *health);
/* Once it has stopped: waits for a check that hangs. */
void health_finish(struct health *health);
void health_free(struct health *health);

/* Returns the least `check` of a report whose check begins after this call. It does not block, and its mutex is taken
 * last. */
uint64_t health_request_check(struct health *health);
/* A request has failed as it would on a dead backing. It does not block. */
void health_suspect(struct health *health);
/* Checks now, and waits for the report. Once it has stopped, it gives the last one. */
struct health_report health_check(struct health *health);
