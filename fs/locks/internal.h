/* What the mount's lock code shares among its own files. */
#pragma once

#include "fs/locks/locks.h"
#include "fs/locks/warned.h"

enum { COMMAND_BYTES = 17 };

/* A key in use. It has several nodes if a file was replaced while it was open. */
struct file_key {
	char *text;		  /* constant */
	atomic_ullong suspicions; /* the cache's count when a lock was last given up here; changed under the mutex */

	size_t references;   /* nodes, calls and a rename; this and the rest: the locks' mutex */
	unsigned submitting; /* calls that a rename must wait for */
	LIST_HEAD(, locked_node) nodes;
	UT_hash_handle hh;
};

/* A process that has opened a holder's handle, or has taken a lock through it. All: the locks' mutex. */
struct locker {
	struct process_id process;
	bool is_opener;
	uint64_t owner;		     /* unless it is the opener */
	char command[COMMAND_BYTES]; /* "" until it is asked for */
	size_t kill_list_place;
	struct holder *holder;
	struct pid_lockers *same_pid;
	LIST_ENTRY(locker) holder_entry, pid_entry;
};

/* A handle that has been used to take a lock. */
struct holder {
	uint64_t id; /* the handle's; constant, like the next two */
	struct locks *locks;
	struct handle *handle;

	LIST_HEAD(, locker) lockers; /* down to `hh`: the locks' mutex */
	size_t locker_count, prune_at;
	int64_t flushed_ms;  /* when a descriptor of it was last closed, once it is lost */
	uint64_t counted_in; /* see census.c */
	bool killed;
	LIST_ENTRY(holder) node_entry, lost_entry;
	UT_hash_handle hh;

	/* Kept here, so that a release cannot fail for lack of memory. */
	struct lock_call release;
	struct file_key *release_key;
	atomic_bool half_released; /* of the submitter and `done`, the second one frees the holder */
};

/* A rename in progress, with path keys. */
struct key_move {
	struct locks *locks;
	struct key_rename keys;	    /* its `from` and `to` are constant */
	LIST_ENTRY(key_move) entry; /* the locks' mutex */
};

struct locks {
	const struct filesystem_config *config; /* constant, down to `hooks` */
	const atomic_mount_phase *phase;
	struct tree *tree;
	struct cache *cache;
	struct health *health;
	bool (*is_detached)(void *context); /* as in struct locks_setup */
	void *context;
	struct lock_client *client;
	struct kill_list *kill_list; /* NULL without onlost=kill; changed under the mutex */
	int kill_list_fd;
	struct lock_client_hooks hooks;

	/* These have threads of their own, so that they queue behind nothing. */
	struct pool doubt_pool, recall_pool, kill_pool;
	struct lineage_cache lineages;
	atomic_uint lost_holders; /* changed under the mutex */
	atomic_ullong fenced_calls, failed_publishes, slow_calls;
	atomic_uint listings;	     /* in progress; see inquiries.c */
	atomic_uint describe_wishes; /* whoever raises it from 0 has the next */
	struct job describe_job;
	atomic_bool recount_queued; /* whoever sets it has the next */
	struct job recount_job;
	atomic_bool doubt_watched; /* likewise */
	struct job doubt_job;

	struct open_directories {
		atomic_ullong locks_seen;
		pthread_mutex_t mutex; /* guards the rest; only the tree's and the pool's are taken under it */
		LIST_HEAD(, locked_handle) open;
		struct job job;
		bool has_job;
		int64_t looked_ms;
		struct warned warned;
	} directories;

	struct tokens {
		struct pool pool;
		pthread_mutex_t mutex;	/* guards the rest, and each token's state; after the locks' */
		pthread_cond_t changed; /* for a stop */
		struct token *by_id;
		uint64_t last_id;
		bool is_stopping;
	} tokens;

	pthread_mutex_t mutex; /* guards the rest; after the client's */
	struct file_key *keys;
	LIST_HEAD(, key_move) moves;
	pthread_cond_t keys_changed;
	struct warned warned_of_onehost, warned_of_unordered;
	int32_t last_incarnation;
	uint64_t owner_masks; /* made so far */

	struct holder *holders;
	struct pid_lockers *lockers_by_pid;
	uint64_t counts; /* of the holders, begun so far */
	LIST_HEAD(, holder) lost;
	LIST_HEAD(, locked_node) stale; /* each has a reference and a lost mark until its pages are dropped */
	struct job drop_job, kill_job;
	bool drop_queued, kill_queued;
	uint64_t fence_changes;
	pthread_cond_t fence_changed;
};

static inline struct node *node_of_locked(struct locked_node *locked)
{
	return &locked->cached.node;
}
