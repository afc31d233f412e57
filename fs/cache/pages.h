/* Which files the kernel may have pages of, and how old those may be. An open file's pages are dropped by the next
 * refresh, and a closed one's by its next open. */
#pragma once

#include "fs/cache/cache.h"

static inline struct node_pages *pages_of(struct node *node)
{
	return &cached_node_of(node)->pages;
}

/* A regular file is being opened, with these attributes. Sets how the kernel is to cache it. */
void pages_open(struct cache *cache, struct handle *handle, const struct stat *attributes, struct fuse_file_info *info);
/* `opened` is false if the kernel never got the reply to the open. */
void pages_close(struct cache *cache, struct handle *handle, bool opened);

/* Before the backing is read or written for the kernel's cache. */
void pages_touch(struct cache *cache, struct node *node);
void pages_note_append(struct cache *cache, struct handle *handle);
/* An open file was found to have been replaced. */
void pages_note_replaced(struct cache *cache, struct node *node);

/* Whether the node may have stores to a shared mapping that are not written back, or an unreported failure of that.
 * It reads only atomics. */
bool pages_may_be_dirty(struct node *node);

/* These return 0 or -errno. Kernel. */

/* Drops the kernel's pages of the node, offering dirty ones for write-back. */
int pages_drop(struct cache *cache, struct node *node);
/* The same if any may be dirty, and reports a failed write-back. */
int pages_write_back(struct cache *cache, struct node *node);

/* Runs `act` on each open file with pages from before a generation. Returns 0 or the first error; it tries them all. */
int pages_each_older_than(struct cache *cache, uint64_t generation, int (*act)(struct cache *, struct node *));
/* Runs `act` on the open files that were last appended to, likewise. */
int pages_each_appender(struct cache *cache, int (*act)(struct cache *, struct node *));
