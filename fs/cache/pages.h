/* Which files the kernel may have pages of, and how old those may be. An open file's pages are judged by each refresh,
 * and a closed one's by its next open. */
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
/* The backing is read for the kernel's cache, which makes that worth keeping. */
void pages_note_read(struct cache *cache, struct handle *handle, size_t size);
void pages_note_append(struct cache *cache, struct handle *handle);
/* An open file was found to have been replaced. */
void pages_note_replaced(struct cache *cache, struct node *node);

/* Whether the node may have stores to a shared mapping that are not written back, or an unreported failure of that.
 * It reads only atomics. */
bool pages_may_be_dirty(struct node *node);

/* These return 0 or -errno. Kernel. */

/* Drops the kernel's pages of the node, offering dirty ones for write-back. */
int pages_drop(struct cache *cache, struct node *node);
/* The same, unless `attributes` prove them current and they are worth the check. NULL proves nothing. */
int pages_drop_unless_proven(struct cache *cache, struct node *node, const struct stat *attributes);
/* As pages_drop if any may be dirty, and reports a failed write-back. */
int pages_write_back(struct cache *cache, struct node *node);

/* Runs `act` on each open file with pages. Returns 0 or the first error; it tries them all. */
int pages_each(struct cache *cache, int (*act)(struct cache *, struct node *));
/* Needs the pages' mutex. Visits the open files with pages from before a generation, and those last appended to. */
void pages_each_to_check(struct cache *cache, uint64_t generation, void (*visit)(void *context, struct node *node),
			 void *context);
