/* The kernel puts a write's bytes in its cache before it sends them. They are wrong there if the write was an append
 * that landed elsewhere, or if it failed or fell short. */
#pragma once

#include "fs/cache/cache.h"

struct misplaced_write {
	struct node *node;
	off_t offset; /* where the kernel has cached it */
	size_t size;
	bool had_pages; /* the kernel may have had pages of the file before */
	ssize_t result; /* the count or -errno */
};

/* The first drops what it can before the reply, within a bounded wait. The second drops the rest, and renews the size.
 * The caller keeps a reference to the node across the reply. */
void misplaced_before_reply(struct cache *cache, const struct misplaced_write *write);
void misplaced_after_reply(struct cache *cache, struct node *node);
/* For writes that were gathered, and have been answered long since. It does not block. */
void misplaced_after_send(struct cache *cache, struct node *node);
