/* Appends go past the kernel's cache, which would cut them at the edge of a page:
 *
 *   host A   sends a WRITE for the part of a line that fills its last page
 *   host B   appends a line
 *   host A   sends a WRITE for the rest
 *
 * Other descriptors and mappings of the file still use the cache, so such a write must drop the pages that it changes.
 */
#pragma once

#include "fs/cache/cache.h"

/* When a regular file is opened. Sets FOPEN_DIRECT_IO if it is to append, unless that would forbid a mapping. */
void uncached_open(struct cache *cache, struct handle *handle, struct fuse_file_info *info);
/* The kernel may cache the file up to `end`. Before the backing is read or written for that. */
void uncached_note_pages(struct node *node, off_t end);
/* Drops the pages from `offset` on, if there may be any, and so writes the dirty ones back. Its wait has an end. */
void uncached_drop_from(struct cache *cache, struct node *node, off_t offset);
