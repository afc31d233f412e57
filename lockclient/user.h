/* An owner that has locks on a key, or waits for one, as the mount is asked to describe it. */
#pragma once

#include "core/lock.h"

struct lock_user {
	const char *key;
	struct lock lock; /* with MODE_NONE for one that holds */
	uint64_t handle;
	int32_t pid;
};

/* Returns whether to go on. */
typedef bool lock_user_visitor(void *context, const struct lock_user *user);
