/* Who has taken locks through each handle, for the fence and for people. */
#pragma once

#include "fs/locks/internal.h"

/* Before each call that takes a lock. Returns 0, -ENOMEM or -EIO. */
int holder_claim(struct lock_state *state, struct handle *handle, int32_t pid, uint64_t owner);
/* That call has failed. */
void holder_drop_claim(struct lock_state *state, struct node *node);
/* Whether that call is the only one that ever got a lock on the node. If so, others fail until holder_drop_claim. */
bool holder_reserve_undo(struct lock_state *state, struct node *node);

/* Unlists it, so that its handle may be freed. */
void holder_retire(struct lock_state *state, struct holder *holder);
void holder_free(struct holder *holder);

/* Whether the node has lost its name or its number to a file that this owner has locked too. They share a key, and so
 * the owner's locks: closing the old file must not unlock the new one. */
bool holder_has_successor(struct lock_state *state, struct node *node, uint64_t owner);

void holder_describe(struct lock_state *state, uint64_t id, int32_t pid, struct label_buffer *label);

/* The rest need the lock state's mutex. */

struct holder *holder_find(struct lock_state *state, uint64_t id);
/* Whether the lineage includes a process that opened or locked it. */
bool holder_covers(const struct holder *holder, const struct lineage *lineage);
