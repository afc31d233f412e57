/* The files that the kernel knows, and the names that lead to them. A node holds no descriptor.
 *
 * With inode keys a node is one inode of the backing, under any number of names. With path keys it is one name.
 * The tree's mutex is taken last: these functions may be called with any lock held.
 */
#pragma once

#include "fs/locks.h"

#include <pthread.h>
#include <sys/stat.h>

struct file_identity {
	dev_t device;
	ino_t inode;
};

struct node {
	struct file_identity identity; /* on the backing; constant, like the next two */
	mode_t type;
	uint64_t serial;
	struct node_locks locks;

	/* The tree's mutex. */
	uint64_t references;	 /* the kernel's lookups, handles, names below it, and node_ref */
	LIST_HEAD(, name) names; /* the latest first */
	struct stat attributes;	 /* as last seen */
	bool hashed;		 /* it can be found by its identity */
	TAILQ_ENTRY(node) entry; /* among all nodes */
	UT_hash_handle hh;

	LIST_HEAD(, handle) handles; /* the handle table's mutex; the latest first */

	struct node_promise {
		uint64_t generation; /* both: the promises' mutex */
		int64_t until_ms;
	} promise;
	atomic_int locker; /* of a directory: a thread that has locked a file in it */

	struct node_pages {
		atomic_bool listed;    /* the kernel may have cached some since they were last dropped */
		atomic_uint dropping;  /* threads that are dropping them now */
		atomic_uint mappers;   /* handles that allow a shared, writable mapping */
		atomic_int error;      /* of a write-back, until a publish reports it */
		atomic_ullong sized;   /* the generation in which the kernel last learnt the size */
		atomic_llong size;     /* what the kernel takes the size to be */
		unsigned opens;	       /* this and the rest: the coherence mutex */
		bool stale;	       /* each open must drop them */
		uint64_t generation;   /* in which it was last closed */
		struct timespec stamp; /* its ctime at the last open; 0 if too recent to tell changes apart */
		LIST_ENTRY(node) entry;
	} pages;
};

struct node_tree {
	pthread_rwlock_t renaming; /* shared while a path is in use; exclusive while a rename changes paths */
	pthread_mutex_t mutex;
	struct node *root;
	struct node *by_identity; /* this and the rest: mutex */
	struct name *by_name;
	TAILQ_HEAD(, node) all;
	uint64_t last_serial;
};

/* Returns 0 or -errno. */
int nodes_init(struct filesystem *filesystem);
void nodes_free(struct filesystem *filesystem);

struct node *node_of(struct filesystem *filesystem, fuse_ino_t ino);
fuse_ino_t node_id(const struct filesystem *filesystem, const struct node *node);

void node_ref(struct filesystem *filesystem, struct node *node);
void node_unref(struct filesystem *filesystem, struct node *node);
void node_forget(struct filesystem *filesystem, struct node *node, uint64_t references);

/* "/DIR/NAME" from the volume's root, by the last known name if it has none now. To free; NULL if memory is short. */
char *node_volume_path(struct filesystem *filesystem, struct node *node);
/* The same, for a name in a directory. */
char *node_child_volume_path(struct filesystem *filesystem, struct node *parent, const char *name);
/* The path from the backing directory, which is itself ".". Returns 0, -ENOMEM, or -ESTALE if it has no name. */
int node_backing_path(struct filesystem *filesystem, struct node *node, char **ret_path);

/* Whether the backing's `attributes` are those of this node's file, as far as the backing can tell. */
bool node_matches(const struct filesystem *filesystem, const struct node *node, const struct stat *attributes);

/* Records that `name` leads to the file with these attributes, and returns its node with a new reference.
 * `ret_known` says whether it led there before. Returns 0, -ENOMEM, or -ELOOP for a directory inside itself. */
int node_link(struct filesystem *filesystem, struct node *parent, const char *name, const struct stat *attributes,
	      struct node **ret_node, bool *ret_known);
/* Records that `name` leads nowhere. */
void node_unlink(struct filesystem *filesystem, struct node *parent, const char *name);
/* Records that `name` is gone from the node. Returns whether it has another. */
bool node_drop_latest_name(struct filesystem *filesystem, struct node *node);
/* Records a rename. If memory is short the name is forgotten, and the kernel looks it up again. */
void node_rename(struct filesystem *filesystem, struct node *from_parent, const char *from, struct node *to_parent,
		 const char *to, bool exchange);

/* Each returns a new reference, or NULL. */
struct node *node_child(struct filesystem *filesystem, struct node *parent, const char *name);
struct node *node_parent(struct filesystem *filesystem, struct node *node);

/* Keeps the backing's `attributes`, and changes them into what the kernel is shown. */
void node_present(struct filesystem *filesystem, struct node *node, struct stat *attributes);
/* The attributes last presented. */
void node_recall(struct filesystem *filesystem, struct node *node, struct stat *ret_attributes);
