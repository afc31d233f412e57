/* Which files the kernel may have pages of, and how old those may be. An open file's pages are dropped by the next
 * refresh, and a closed one's by its next open. */
#pragma once

#include "fs/tree/handle.h"
#include "fs/tree/node.h"

/* A regular file is being opened, with these attributes. Sets how the kernel is to cache it. */
void pages_open(struct filesystem *filesystem, struct handle *handle, const struct stat *attributes,
		struct fuse_file_info *info);
/* `opened` is false if the kernel never got the reply to the open. */
void pages_close(struct filesystem *filesystem, struct handle *handle, bool opened);

/* Before the backing is read or written for the kernel's cache. */
void pages_touch(struct filesystem *filesystem, struct node *node);
/* Around each drop of all the node's pages. The first returns what the second needs. */
uint64_t pages_begin_drop(struct filesystem *filesystem, struct node *node);
void pages_end_drop(struct filesystem *filesystem, struct node *node, uint64_t begun, bool dropped);

void pages_note_append(struct filesystem *filesystem, struct handle *handle);

/* The open files with pages from before a generation, as a list of references that ends with NULL. To free; NULL if
 * memory is short. */
struct node **pages_older_than(struct filesystem *filesystem, uint64_t generation);
/* Returns how many references it has stored. */
size_t pages_appenders(struct filesystem *filesystem, struct node **ret_nodes);
