/* Who has taken locks through each handle, for the fence and for people. */
#pragma once

#include "fs/locks/internal.h"

/* Before each call that takes a lock. Returns 0 or -ENOMEM. */
int holder_note_locker(struct locks *locks, struct handle *handle, int32_t pid, uint64_t owner);
/* Unlists it, so that its handle may be freed. The holder is then the caller's to free. */
void holder_retire(struct locks *locks, struct holder *holder);

/* Whether the node has lost its name or its number to a file that this owner has locked too. They share a key, and so
 * the owner's locks: closing the old file must not unlock the new one. */
bool holder_has_successor(struct locks *locks, struct node *node, uint64_t owner);

void holder_describe(struct locks *locks, uint64_t id, int32_t pid, struct label_buffer *label);

/* The rest need the locks' mutex. */

struct holder *holder_find(struct locks *locks, uint64_t id);
/* Adds the processes that opened or locked it. Returns 0 or -ENOMEM. */
int holder_list_processes(const struct holder *holder, struct process_list *list);
/* Whether the lineage includes a process that opened or locked it. */
bool holder_covers(const struct holder *holder, const struct lineage *lineage);
/* Visits each holder that covers the lineage, perhaps more than once, until `visit` returns true. Returns whether it
 * did. Other holders cost nothing. */
bool holders_find_covering(struct locks *locks, const struct lineage *lineage,
			   bool (*visit)(void *context, struct holder *holder), void *context);
