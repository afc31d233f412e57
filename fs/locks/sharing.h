/* What a file's name says about programs that share memory through it. */
#pragma once

#include "fs/locks/locks.h"

enum sharing {
	SHARING_NONE,
	SHARING_ONEHOST,
	SHARING_COHERENT,
	SHARING_WAL_INDEX,	 /* coherent, and named as SQLite's is */
	SHARING_BERKELEY_REGION, /* Berkeley DB maps it, and takes no lock */
	SHARING_MAYBE_LMDB,	 /* named as the lock table of a single-file LMDB is, like many plain lock files */
};

static inline bool sharing_is_coherent(enum sharing sharing)
{
	return sharing == SHARING_COHERENT || sharing == SHARING_WAL_INDEX;
}

/* `path` runs from the volume's root. */
enum sharing sharing_of_path(const struct filesystem_config *config, const char *path);
/* Returns 0 or -ENOMEM. */
int sharing_of_node(struct locks *locks, struct node *node, enum sharing *ret_sharing);
