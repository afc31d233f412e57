/* The files that the log has lately warned of. A program may open its file anew each time, so this outlasts a node. */
#pragma once

#include "core/hash.h"

#include <stdbool.h>

enum { WARNED_FILES = 256 };

struct warned {
	unsigned hashes[WARNED_FILES]; /* of keys; a ring */
	size_t count;
};

/* Remembers the key, and returns whether it was new. */
static inline bool warned_is_first(struct warned *warned, const char *key)
{
	unsigned hash;
	HASH_VALUE(key, strlen(key), hash);
	for (size_t i = 0; i < WARNED_FILES && i < warned->count; i++)
		if (warned->hashes[i] == hash)
			return false;
	warned->hashes[warned->count++ % WARNED_FILES] = hash;
	return true;
}
