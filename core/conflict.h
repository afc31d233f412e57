/* What in a file's table stands in the way of a lock. Guards are judged by name, elsewhere. */
#pragma once

#include "core/table.h"

enum conflict_kind {
	CONFLICT_NONE,
	CONFLICT_CLOSING, /* only locks whose handle may be about to be released */
	CONFLICT_HELD,
};

struct conflict {
	const struct lock_holding *holding;
	struct lock lock; /* as F_GETLK shows it; `onehost` if that rule is the cause */
};

/* Offers each lock in the way to `visit` until it returns true, and returns whether it did. */
bool conflict_each(const struct lock_file *file, const struct lock_party *party, const struct lock *lock,
		   bool (*visit)(void *context, const struct lock_span *span, bool onehost), void *context);

enum conflict_kind conflict_find(const struct lock_file *file, const struct lock_party *party, const struct lock *lock,
				 int64_t now, struct conflict *ret_conflict);
