/* Tells a file from the one that has taken its name, on a backing that gives files no identity. There a node stands for
 * whichever file had the name first, until it is retired. Three things retire it: another host's notice, attributes
 * that differ between its name and its descriptor, and contents that do. */
#pragma once

#include "fs/backing/turns.h"
#include "fs/tree/handle.h"

/* These two do nothing unless the backing needs turns; see turns.h. */
void successor_take_turn(struct tree *tree, struct turn *turn, struct node *node, const void *file);
void successor_take_turn_on(struct tree *tree, struct turn *turn, struct node *parent, const char *name,
			    const void *file);

/* The attributes of an open file, even if its name is gone. This works on any backing. Returns 0 or -errno. */
int successor_stat(struct tree *tree, struct handle *handle, struct attributes *ret_attributes);

/* Whether attributes that were found under the node's name or number are still its file's. If not, it is retired. If
 * so, they may have been replaced by later ones. */
bool successor_confirm(struct tree *tree, struct node *node, struct attributes *attributes);
/* After node_present: whether the kernel must be made to ignore that size. */
bool successor_size_may_mislead(struct tree *tree, struct node *node, off_t presented);
/* Whether the open file still has its name, as far as any test can tell. If not, its node is retired. */
bool successor_check_name(struct tree *tree, struct handle *handle);

/* For a handle whose descriptor has just been opened by the node's name, in a turn of its own. `node` may be NULL.
 * Gives the file's attributes. Returns 0, -ESTALE if the node's other handles are open on another file, or -errno. */
int successor_compare(struct tree *tree, struct node *node, struct handle *handle, struct attributes *ret_attributes);
/* As the name is now another file's. */
void successor_retire(struct tree *tree, struct node *node);

/* These do not block. */

/* By that time, another host had taken this path below the backing from its file. */
void successor_note_lost_name(struct tree *tree, const char *path, int64_t made_by_ms);
/* Whether such a notice has lately come for the name. The kernel may then have it, though the tree does not. */
bool successor_name_was_lost(struct tree *tree, struct node *parent, const char *name);
/* After a handle is attached: such a notice may have come while its file was being opened. */
void successor_catch_up(struct tree *tree, struct handle *handle);
