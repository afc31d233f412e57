/* The files that the kernel knows, and the names that lead to them. A node holds no descriptor.
 *
 * With inode keys a node is one inode of the backing, under any number of names. With path keys it is one name.
 * The tree's mutex is taken last: these functions may be called with any lock held.
 */
#pragma once

#include "fs/backing/policy.h"
#include "fs/locks/locks.h"

#include <pthread.h>

struct file_identity {
	dev_t device;
	ino_t inode;
};

struct node {
	struct file_identity identity; /* on the backing, or invented if it has none; constant, like the next two */
	uint64_t birth;
	mode_t type;
	atomic_bool privileged; /* it was last seen with a set-id bit */
	struct node_locks locks;

	/* The tree's mutex. */
	uint64_t references;	 /* the kernel's lookups, handles, names below it, and node_ref */
	LIST_HEAD(, name) names; /* the latest first */
	struct node *origin;	 /* the node that it was linked from, if the backing has no identity */
	unsigned links;		 /* its names, and those of the nodes whose origin it is */
	bool hashed;		 /* it can be found by its identity */
	struct stat attributes;	 /* as last presented */
	LIST_ENTRY(node) entry;	 /* among all nodes */
	UT_hash_handle hh;

	LIST_HEAD(, handle) handles; /* the handle table's mutex; the latest first */

	struct node_promise {
		uint64_t revocations; /* it is listed while their count stays this; both: the promises' mutex */
		int64_t until_ms;
	} promise;

	struct node_pages {
		atomic_bool touched;  /* the kernel may have cached some since a drop last began */
		atomic_bool listed;   /* that, or a drop is still in progress; changed under the coherence mutex */
		atomic_bool was_read; /* ever; a partial write alone caches no page */
		atomic_uint mappers;  /* handles that allow a shared, writable mapping */
		atomic_int error;     /* of a write-back, until a publish reports it */
		atomic_ullong sized;  /* the generation in which the kernel's size was last checked */
		atomic_llong size;    /* what the kernel takes the size to be; -1 if that is not certain */

		unsigned opens, dropping;  /* these and the rest: the coherence mutex */
		unsigned spoiled, cleaned; /* while they differ, each open tells the kernel to drop the pages */
		bool retired;		   /* counted in coherence.retired */
		uint64_t generation;	   /* no cached page is older */
		uint64_t stamp;		   /* of the contents at the last open; 0 if too recent to tell changes apart */
		LIST_ENTRY(node) entry;
	} pages;
};

struct node_tree {
	pthread_rwlock_t renaming; /* shared while a path is in use; exclusive while a rename changes paths */
	atomic_ullong bindings;	   /* counts the names recorded so far */
	struct node *root;

	pthread_mutex_t mutex;
	struct node *by_identity; /* this and the rest: mutex */
	struct name *by_name;
	LIST_HEAD(, node) all;
};

/* What the backing has said of a name. */
struct finding {
	struct node *parent;
	const char *name;
	struct attributes attributes;
	uint64_t generation; /* both from before it was asked */
	uint64_t bindings;
	struct node *link_source; /* if the name has just been made by link(2) */
};

/* Returns 0 or -errno. */
int nodes_init(struct filesystem *filesystem);
void nodes_free(struct filesystem *filesystem);

struct node *node_of(struct filesystem *filesystem, fuse_ino_t ino);
fuse_ino_t node_id(const struct filesystem *filesystem, const struct node *node);

void node_ref(struct filesystem *filesystem, struct node *node);
void node_unref(struct filesystem *filesystem, struct node *node);
void node_forget(struct filesystem *filesystem, struct node *node, uint64_t references);

/* Whether the backing's `attributes` are those of this node's file, as far as they can tell. */
bool node_matches(const struct filesystem *filesystem, const struct node *node, const struct attributes *attributes);

/* Each returns a new reference, or NULL. */
struct node *node_child(struct filesystem *filesystem, struct node *parent, const char *name);
struct node *node_parent(struct filesystem *filesystem, struct node *node);
struct node *node_find(struct filesystem *filesystem, const struct finding *finding); /* as node_link would */

/* Records that a name leads to a file, and returns its node with a new reference. `ret_known` says whether the node
 * existed. Returns 0, -ENOMEM, -ELOOP for a directory inside itself, or -EAGAIN if the finding has been overtaken. */
int node_link(struct filesystem *filesystem, const struct finding *finding, struct node **ret_node, bool *ret_known);
/* Records that a name leads nowhere. Returns 0, or -EAGAIN if the finding has been overtaken. */
int node_missing(struct filesystem *filesystem, const struct finding *finding);
/* Records that this mount has removed a name. If `deleted`, the file is gone and its number may be reused. */
void node_unlink(struct filesystem *filesystem, struct node *parent, const char *name, bool deleted);
/* Records a rename. If memory is short the name is forgotten, and the kernel looks it up again. */
void node_rename(struct filesystem *filesystem, struct node *from_parent, const char *from, struct node *to_parent,
		 const char *to, bool exchange);
/* Drops the latest name, if the node has another. Returns whether it did. */
bool node_try_next_name(struct filesystem *filesystem, struct node *node);
/* No name and no number leads to this node any more. */
void node_retire(struct filesystem *filesystem, struct node *node);

/* Keeps the backing's `attributes`, and changes them into what the kernel is shown. */
void node_present(struct filesystem *filesystem, struct node *node, struct stat *attributes);
/* The attributes last presented. */
void node_recall(struct filesystem *filesystem, struct node *node, struct stat *ret_attributes);
/* The inode number to list for a name that the backing lists with `inode`. */
ino_t node_listed_number(struct filesystem *filesystem, struct node *parent, const char *name, ino_t inode);

/* "/DIR/NAME" from the volume's root, by the last known name if it has none now. To free; NULL if memory is short. */
char *node_volume_path(struct filesystem *filesystem, struct node *node);
/* The same, for a name in a directory. */
char *node_child_volume_path(struct filesystem *filesystem, struct node *parent, const char *name);
/* The path from the backing directory, which is itself ".". Returns 0, -ENOMEM, or -ESTALE if it has no name. */
int node_backing_path(struct filesystem *filesystem, struct node *node, char **ret_path);
bool node_has_name(struct filesystem *filesystem, struct node *node);
