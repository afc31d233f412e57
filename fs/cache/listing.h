/* The NFS client keeps a directory's listing while its time of change stands, and so misses a second change within one
 * tick of the server's clock. A listing that was cached well after the last change cannot have, and need not be
 * dropped. The open has just asked the server for that time. Nothing here sends a request. */
#pragma once

#include "fs/cache/cache.h"

/* When a directory has been opened. */
void listing_open(struct cache *cache, struct handle *handle);
/* For its first READDIR. A later one, or one after a pause, must show what was created since the open. */
bool listing_is_current(struct cache *cache, struct handle *handle);
