/* Finds the write that ends a commit in an SQLite log. It must not wait in the daemon with the gathered ones:
 *
 *   write    is gathered, and answered
 *   daemon   dies
 *   unlock   would have sent it, and fails; SQLite ignores that, and reports the commit
 */
#pragma once

#include "fs/cache/gather.h"
#include "fs/locks/locks.h"

/* For each write through the handle, in order. */
bool wal_commit_ends_with(const struct small_write *write);
