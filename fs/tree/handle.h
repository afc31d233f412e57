/* Open files and directories. The table's mutex is taken last but for the tree's, so these functions may be called
 * with any lock held. */
#pragma once

#include "fs/locks/locks.h"

#include <pthread.h>

struct handle {
	uint64_t id; /* never 0 and never reused; constant, like all down to `locks` */
	struct node *node;
	int fd;
	int flags; /* that the backing was opened with */
	uid_t uid;
	struct handle_locks locks;

	atomic_uint references;
	atomic_bool flushed;	  /* some descriptor of it has been closed */
	atomic_ullong generation; /* in which the backing's cache of it was last refreshed */
	atomic_ullong appended;	  /* the generation of its last append */
	unsigned spoiled;	  /* node_pages.spoiled at its open */
	struct listing *listing;  /* of a directory */

	struct handle_writes {
		atomic_ullong done, published;
		atomic_bool listed;
		atomic_int error; /* of a publish, until close or fsync reports it */
		pthread_mutex_t publishing;
		LIST_ENTRY(handle) entry; /* the dirty handles' mutex */
	} writes;

	struct user_share *share; /* these three: the table's mutex */
	LIST_ENTRY(handle) node_entry, entry;
};

struct handle_table {
	pthread_mutex_t mutex;
	pthread_cond_t closed;
	LIST_HEAD(, handle) all; /* this and the rest: mutex */
	struct user_share *users;
	uint64_t last_id;
	size_t count, limit;
};

void handles_init(struct filesystem *filesystem);

static inline struct handle *handle_of(const struct fuse_file_info *info)
{
	return (struct handle *)(uintptr_t)info->fh;
}

/* Sets a descriptor aside for the caller, before anything is opened or created. Returns 0, -ENOMEM, -EMFILE if the
 * user has had a fair share, or -ENFILE. End it with handle_unref. */
int handle_reserve(struct filesystem *filesystem, fuse_req_t request, struct handle **ret_handle);
/* Makes a handle that has its `fd` one of the node's, where others can find it. */
void handle_attach(struct filesystem *filesystem, struct handle *handle, struct node *node);

/* Each returns a new reference, which keeps the descriptor open and the node alive, or NULL. */
struct handle *handle_latest(struct filesystem *filesystem, struct node *node);
struct handle *handle_any(struct filesystem *filesystem);

void handle_ref(struct handle *handle);
/* The last one closes the descriptor, which may block. */
void handle_unref(struct filesystem *filesystem, struct handle *handle);

/* The kernel reports a last close late. Gives those of this node a moment to arrive. */
void handles_await_closing(struct filesystem *filesystem, struct node *node);
