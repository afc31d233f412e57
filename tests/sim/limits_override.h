/* Forced into every file of the simulation, so that a schedule can reach limits that are far above real use. */
#pragma once

#include "core/bounds.h"

#include <stdbool.h>
#include <stddef.h>

extern struct schedule_limits {
	size_t batch_text, unread_events, delegations, locks, waiters, changes;
	bool refuse_calls; /* `locks` or `waiters` is low */
} schedule_limits;

static const struct schedule_limits real_limits = {
	.batch_text = LIMIT_BATCH_TEXT,
	.unread_events = LIMIT_UNREAD_EVENTS,
	.delegations = LIMIT_DELEGATIONS_PER_SESSION,
	.locks = LIMIT_LOCKS_PER_SESSION,
	.waiters = LIMIT_WAITERS_PER_SESSION,
	.changes = LIMIT_CHANGES,
};

#define LIMIT_CHANGES (schedule_limits.changes)
#define LIMIT_BATCH_TEXT (schedule_limits.batch_text)
#define LIMIT_UNREAD_EVENTS (schedule_limits.unread_events)
#define LIMIT_DELEGATIONS_PER_SESSION (schedule_limits.delegations)
#define LIMIT_LOCKS_PER_SESSION (schedule_limits.locks)
#define LIMIT_WAITERS_PER_SESSION (schedule_limits.waiters)
