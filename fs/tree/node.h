/* The files that the kernel knows, and the names that lead to them. A node holds no descriptor.
 *
 * With inode keys a node is one inode of the backing, under any number of names. With path keys it is one name.
 * The tree's mutex is taken last: these functions may be called with any lock held.
 */
#pragma once

#include "core/hash.h"
#include "fs/backing/policy.h"
#include "fs/tree/tree.h"

#include <fuse_lowlevel.h>

struct file_handle;
struct walk;

struct file_identity {
	dev_t device;
	ino_t inode;
	uint64_t variant; /* 0, or the hash of its file handle if another node had the two numbers first */
};

struct node {
	struct file_identity identity; /* on the backing, or invented if it has none; constant, like the next two */
	uint64_t birth, handle_hash;
	mode_t type;
	atomic_llong old_name_until_ms;		 /* the kernel may lead to it by a name that another host has moved */
	atomic_llong cached_ms;			 /* when the kernel was last allowed to cache a name of it */
	atomic_llong closed_ms;			 /* when a descriptor of it was last closed */
	int64_t found_ms;			 /* constant */
	atomic_int numbering;			 /* see fs/locks/numbering.h */
	struct file_handle *_Atomic file_handle; /* set once, or never; to free; see relocate.h */
	atomic_bool privileged;			 /* it was last seen with a set-id bit */
	atomic_llong kernel_size;		 /* what the kernel takes its size to be; -1 if that is not certain */

	/* The tree's mutex. */
	uint64_t references;	 /* the kernel's lookups, handles, names below it, and node_ref */
	LIST_HEAD(, name) names; /* the latest first */
	struct node *origin;	 /* the node that it was linked from, if the backing has no identity */
	unsigned links;		 /* its names, and those of the nodes whose origin it is */
	unsigned open_files;	 /* its handles whose descriptors are open */
	int64_t moved_ms;	 /* when this mount last renamed it, or 0 */
	bool is_unlinked;	 /* this mount has removed its last link */
	bool hashed;		 /* it can be found by its identity */
	struct stat attributes;	 /* as last presented */
	LIST_HEAD(, kept_directory) kept;
	LIST_ENTRY(node) entry; /* among all nodes */
	UT_hash_handle hh;

	LIST_HEAD(, handle) handles; /* the handle table's mutex; the latest first */
};

/* What the backing has said of a name. */
struct finding {
	struct node *parent;
	const char *name;
	struct attributes attributes;
	uint64_t generation; /* these three: from before it was asked */
	uint64_t bindings;
	struct trust trust;
	const struct walk *walk;  /* NULL if the kernel has the directory locked, which keeps renames out of it */
	struct node *link_source; /* if the name has just been made by link(2) */
};

struct node *node_of(struct tree *tree, fuse_ino_t ino);
fuse_ino_t node_id(const struct tree *tree, const struct node *node);

void node_ref(struct tree *tree, struct node *node);
void node_unref(struct tree *tree, struct node *node);
void node_forget(struct tree *tree, struct node *node, uint64_t references);

/* Whether the backing's `attributes` are those of this node's file, as far as they can tell. */
bool node_matches(const struct tree *tree, const struct node *node, const struct attributes *attributes);

/* Whether two nodes cannot be the same file. */
bool nodes_surely_differ(struct tree *tree, struct node *a, struct node *b);
/* Whether this mount has removed its last link. */
bool node_was_unlinked(struct tree *tree, struct node *node);
/* Whether the file is open through this very node. */
bool node_is_open(struct tree *tree, const struct node *node);
/* By its last known name. */
bool node_is_below(struct tree *tree, struct node *node, const struct node *ancestor);

/* Whether anybody may search the directory and all above it, by the modes last presented. */
bool node_is_open_to_all(struct tree *tree, struct node *directory);

/* Each returns a new reference, or NULL. */
struct node *node_child(struct tree *tree, struct node *parent, const char *name);
struct node *node_parent(struct tree *tree, struct node *node);
struct node *node_find(struct tree *tree, const struct finding *finding); /* as node_link would */

/* Records that a name leads to a file, and returns its node with a new reference. `ret_known` says whether the node
 * existed. Returns 0, -ENOMEM, -ELOOP for a directory inside itself, or -EAGAIN if the finding has been overtaken. */
int node_link(struct tree *tree, const struct finding *finding, struct node **ret_node, bool *ret_known);
/* Records that a name leads nowhere. Returns 0, or -EAGAIN if the finding has been overtaken. */
int node_missing(struct tree *tree, const struct finding *finding);
/* Records that this mount has removed a name. If `was_last`, the file is gone once it is closed, and its number
 * may then be reused. */
void node_unlink(struct tree *tree, struct node *parent, const char *name, bool was_last);
/* For handle.c. The first takes a reference. The second comes before the descriptor is closed. */
void node_note_open(struct tree *tree, struct node *node);
void node_note_closing(struct tree *tree, struct node *node);
/* Records a rename. If memory is short the name is forgotten, and the kernel looks it up again. */
void node_rename(struct tree *tree, struct node *from_parent, const char *from, struct node *to_parent, const char *to,
		 bool exchange);
/* Drops the latest name, if the node has another. Returns whether it did. */
bool node_try_next_name(struct tree *tree, struct node *node);
/* No name and no number leads to this node any more. */
void node_retire(struct tree *tree, struct node *node);

/* With no identity: gives a file below a retired directory the same path below that one's successor. Returns 0, or
 * -errno with nothing moved. */
int node_move_to_successor(struct tree *tree, struct node *node, struct node *retired);

/* Keeps the backing's `attributes`, and changes them into what the kernel is shown. */
void node_present(struct tree *tree, struct node *node, struct stat *attributes);
/* The attributes last presented. */
void node_recall(struct tree *tree, struct node *node, struct stat *ret_attributes);
/* The inode number to list for a name that the backing lists with `inode`. */
ino_t node_listed_number(struct tree *tree, struct node *parent, const char *name, ino_t inode);

/* "/DIR/NAME" from the volume's root, by the last known name if it has none now. To free; NULL if memory is short. */
char *node_volume_path(struct tree *tree, struct node *node);
/* The same, for a name in a directory. */
char *node_child_volume_path(struct tree *tree, struct node *parent, const char *name);
/* The path from the backing directory, which is itself ".". Returns 0, -ENOMEM, or -ESTALE if it has no name. */
int node_backing_path(struct tree *tree, struct node *node, char **ret_path);
bool node_has_name(struct tree *tree, struct node *node);
