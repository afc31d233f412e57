/* What in a file's table stands in the way of a lock. Guards are judged by name, elsewhere. */
#pragma once

#include "core/table.h"

enum conflict_kind {
	CONFLICT_NONE,
	CONFLICT_CLOSING, /* only locks that may be about to go */
	CONFLICT_HELD,
};

struct conflict {
	const struct lock_holding *holding;
	struct lock lock; /* as F_GETLK shows it; `onehost` if that rule is the cause */
};

/* Offers each lock in the way to `visit` until it returns true, and returns whether it did. */
bool conflict_each(const struct lock_file *file, const struct lock_party *party, const struct lock *lock,
		   bool (*visit)(void *context, const struct lock_span *span, bool onehost), void *context);

/* Whether the holding's locks in the range are a reason to refuse another, as they are not all about to go. */
typedef bool holding_test(void *context, const struct lock_holding *holding, struct range range);

/* Prefers a lock that `stands`. With NULL, all do. */
enum conflict_kind conflict_find(const struct lock_file *file, const struct lock_party *party, const struct lock *lock,
				 holding_test *stands, void *context, struct conflict *ret_conflict);
