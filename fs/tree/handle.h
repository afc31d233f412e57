/* Open files and directories. The table's mutex is taken last, so those functions that do not block may be called
 * with any lock held. */
#pragma once

#include "fs/tree/node.h"

struct handle {
	uint64_t id; /* never 0 and never reused; constant once it is attached, like all down to `uid` */
	struct node *node;
	int fd;
	int in_place_fd;    /* the same file without O_APPEND, or -1; set before the reply to the open */
	int flags;	    /* that the backing was opened with */
	unsigned epoch;	    /* the backing root's, from before it was opened */
	int64_t opened_ms;  /* likewise */
	struct trust trust; /* likewise */
	uid_t uid;

	atomic_llong seen_size, seen_time; /* as last read through it; see successor.c */
	atomic_uint references;
	atomic_bool flushed;	 /* some descriptor of it has been closed */
	struct listing *listing; /* of a directory, for which the kernel sends one request at a time; to free */

	struct user_share *share; /* these three: the table's mutex */
	LIST_ENTRY(handle) node_entry, entry;
};

void handles_init(struct tree *tree);
/* How many of the process's descriptors are never given to handles. */
size_t handles_spare_descriptors(void);

static inline struct handle *handle_of(const struct fuse_file_info *info)
{
	return (struct handle *)(uintptr_t)info->fh;
}

/* Sets a descriptor aside for a user, before anything is opened or created. Returns 0, -ENOMEM, -EMFILE if the
 * user has had a fair share, or -ENFILE. End it with handle_unref. */
int handle_reserve(struct tree *tree, uid_t uid, struct handle **ret_handle);
/* Makes a handle that has its `fd` one of the node's, where others can find it. */
void handle_attach(struct tree *tree, struct handle *handle, struct node *node);

/* Each returns a new reference, which keeps the descriptor open and the node alive, or NULL. */
struct handle *handle_latest(struct tree *tree, struct node *node); /* never one of an earlier backing root */
struct handle *handle_any(struct tree *tree);

/* The open regular files, each with a reference, in an array to free. It has none if memory is short. */
struct node **handles_list_files(struct tree *tree, size_t *ret_count);
/* When the oldest of the node's handles was opened, or NEVER. */
int64_t handles_oldest_ms(struct tree *tree, struct node *node);

void handle_ref(struct handle *handle);
/* The last one closes the descriptor, which may block. */
void handle_unref(struct tree *tree, struct handle *handle);

/* The kernel reports a last close late. Gives those of this node a moment to arrive. */
void handles_await_closing(struct tree *tree, struct node *node);
