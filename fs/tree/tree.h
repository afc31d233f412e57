/* The files of the backing that the mount knows: their nodes, their names and their open handles. */
#pragma once

#include "fs/backing/policy.h"
#include "fs/backing/root.h"
#include "fs/backing/turns.h"
#include "fs/config.h"
#include "support/pool.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

struct node;

/* What resolving a path may find out on the way. */
enum tree_discovery {
	DISCOVERED_NEW_ACCESS,	/* a directory has another mode or owner than the kernel was told */
	DISCOVERED_REPLACEMENT, /* an open file has lost its name to another */
};

struct tree_setup {
	const struct filesystem_config *config;
	const struct policy *policy;
	struct pool *pool;
	bool follows_renames; /* see relocate.h */
	/* The layers above keep their own state behind each node and handle. It starts zeroed. */
	size_t node_bytes, handle_bytes;
	/* Runs with no lock held, and must not block. */
	void (*discovered)(void *context, struct node *node, enum tree_discovery what);
	/* For relocate.h. As dentries_expire_name. */
	int (*expire_name)(void *context, struct node *parent, const char *name);
	/* For a mount that impersonates. As acl_is_as_shown. */
	bool (*kernel_knows_acl)(struct node *node, int fd);
	void *context;
};

/* From just before the backing is asked. The answer holds until the next refresh, and for attr_timeout at most. */
struct trust {
	uint64_t refreshes;
	unsigned root_epoch;
	int64_t began_ms;
};

enum { RENAME_BUCKETS = 1024, LOST_NAME_SLOTS = 256, OPENING_SLOTS = 61 };

struct tree {
	struct tree_setup setup; /* constant, like the next */
	struct node *root;
	atomic_ullong bindings;	      /* counts the names recorded so far */
	atomic_ullong links_recorded; /* counts each time that a name was found, even a known one */
	atomic_size_t node_count;     /* changed under the mutex */

	pthread_mutex_t mutex;	  /* no other lock is taken under it */
	struct node *by_identity; /* this and the next two: mutex */
	struct name *by_name;
	LIST_HEAD(, node) all;

	/* See successor.h. */
	struct turns turns;
	struct lost_name {
		uint64_t hash;
		int64_t made_by_ms;
	} lost_names[LOST_NAME_SLOTS]; /* mutex */

	/* See kept.h. */
	atomic_ullong refreshes;
	struct kept_directories {
		TAILQ_HEAD(kept_list, kept_directory) list; /* oldest first; this and the next two: mutex */
		size_t count;
		bool has_sweep;
		size_t limit; /* constant */
		struct job sweep;
	} kept;

	/* See opening.h. */
	struct last_lookup {
		pid_t thread;
		const struct node *node; /* only compared */
		unsigned lookups;	 /* of that node, in a row */
		bool is_expected, was_opened;
		struct trust trust;
	} openings[OPENING_SLOTS]; /* mutex */

	/* See walk.h. */
	struct tree_renames {
		atomic_ullong sequence; /* counts those that have ended; this and the rest: changed under the mutex */
		LIST_HEAD(, tree_rename) active;
		LIST_HEAD(, walk) pinned;
		pthread_cond_t changed;
		uint64_t ended_at[RENAME_BUCKETS]; /* the sequence after the last rename of a name with this hash */
	} renames;

	struct handle_table {
		pthread_mutex_t mutex; /* guards the rest; only the tree's is taken under it */
		pthread_cond_t closed;
		LIST_HEAD(, handle) all;
		struct user_share *users;
		uint64_t last_id;
		size_t count, limit;
	} handles;
};

/* Reads the root's attributes. Returns 0 or -errno. */
int tree_init(struct tree *tree, const struct tree_setup *setup);
/* No handle is left, and the pool has stopped. It accepts a tree that is zeroed. */
void tree_free(struct tree *tree);
