/* A write past the kernel's cache can be undone by a store elsewhere in its page:
 *
 *   write   drops the page, and sends WRITE
 *   store   faults the page in with the old bytes, and dirties it
 *   write   lands, and drops the page again, which writes the old bytes back
 *
 * So such a write is listed until its second drop has ended, and a write-back puts its bytes back. Nothing here blocks.
 */
#pragma once

#include "fs/cache/cache.h"

struct overwrite {
	struct node *node;
	const char *data;
	size_t size;
	off_t offset;
	LIST_ENTRY(overwrite) entry; /* the overwrites' mutex */
};

/* Before the backing is written, and after the pages have been dropped. */
void overwrite_begin(struct cache *cache, struct overwrite *write);
void overwrite_end(struct cache *cache, struct overwrite *write);

/* Once a write-back has reached the backing. Returns 0 if it has met no listed write, -ENOMEM, or 1 and a copy of its
 * data, to free, that has those writes' bytes. */
int overwrite_repair(struct cache *cache, const struct overwrite *write_back, char **ret_data);
