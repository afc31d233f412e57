/* uthash, set up so that running out of memory fails one insertion instead of ending the process. */
#pragma once

#define HASH_NONFATAL_OOM 1
#include <uthash.h>

/* After HASH_ADD: whether the item went in. */
#define HASH_ADDED(item) ((item)->hh.tbl != NULL)
