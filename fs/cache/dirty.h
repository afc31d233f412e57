/* The open files with writes that may not have left this host. */
#pragma once

#include "fs/cache/cache.h"

/* When a regular file is opened. */
void dirty_open(struct handle *handle);
/* After each change through a descriptor, before the reply. */
void dirty_note_write(struct cache *cache, struct handle *handle);
/* It reads one atomic. */
bool dirty_any(struct cache *cache);

/* Runs `act` on each handle that is dirty now; with a node, only on that file's. Returns 0 or the first error; it
 * tries them all. */
int dirty_each(struct cache *cache, struct node *node, int (*act)(void *context, struct handle *handle), void *context);

/* These wait for the backing, and return 0 or the first error. */

/* The handle keeps a failure for its writer; see late_error.h. */
int dirty_publish(struct cache *cache, struct handle *handle);
/* Every dirty handle of the node or, with NULL, of the mount. */
int dirty_publish_all(struct cache *cache, struct node *node);
/* For close and fsync: it also returns an earlier failure that the handle still keeps. */
int dirty_publish_and_report(struct cache *cache, struct handle *handle);

/* fsync(2) or fdatasync(2) of the backing's file. A write's failure may go to the handle instead. */
int dirty_sync(struct cache *cache, struct handle *handle, bool data_only);
