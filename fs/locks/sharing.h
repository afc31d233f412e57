/* What a file's name says about programs that share memory through it. */
#pragma once

#include "fs/config.h"

enum sharing {
	SHARING_NONE,
	SHARING_ONEHOST,
	SHARING_COHERENT,
	SHARING_WAL_INDEX,	 /* coherent, and named as SQLite's is */
	SHARING_WAL_LOG,	 /* not shared itself, but named as the log of such an index is */
	SHARING_LMDB,		 /* onehost, and named as the lock table of an LMDB is */
	SHARING_BERKELEY_REGION, /* Berkeley DB maps it, and takes no lock */
	SHARING_MAYBE_LMDB,	 /* named as the lock table of a single-file LMDB is, like many plain lock files */
};

static inline bool sharing_is_coherent(enum sharing sharing)
{
	return sharing == SHARING_COHERENT || sharing == SHARING_WAL_INDEX;
}

/* Whether its locks are `onehost` ones. */
static inline bool sharing_restricts_locks(enum sharing sharing)
{
	return sharing == SHARING_ONEHOST || sharing == SHARING_LMDB || sharing_is_coherent(sharing);
}

/* `path` runs from the volume's root. */
enum sharing sharing_of_path(const struct filesystem_config *config, const char *path);
