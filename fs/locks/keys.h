/* Which key each open file locks under. */
#pragma once

#include "fs/locks/internal.h"

/* The node's key as a string to free. Returns 0, -ENOMEM, or -ENOLCK if hosts cannot agree on one. */
int file_key_name(struct filesystem *filesystem, struct node *node, char **ret_text);

/* Gives the node a key if it has none, and returns a reference. No rename moves it until file_key_submitted.
 * It waits for a rename in progress. Returns 0, -ENOMEM or -ENOLCK, and cannot fail if the node has a key. */
int file_key_begin(struct lock_state *state, struct node *node, struct file_key **ret_key, bool *ret_onehost);
void file_key_submitted(struct lock_state *state, struct file_key *key);
/* Takes the key from a node that has no handle left. */
void file_key_leave(struct lock_state *state, struct node *node);

void file_key_explain_onehost(struct lock_state *state, const char *text);

/* The rest need the lock state's mutex. */

struct file_key *file_key_find(struct lock_state *state, const char *text);
/* Whether the client may mean this key by `text`. During a rename it may use either name. */
bool file_key_answers_to(const struct lock_state *state, const struct file_key *key, const char *text);
/* Visits the nodes of each such key that may have dirty mapped pages. */
void file_key_each_mapped(struct lock_state *state, const char *text, void (*visit)(void *context, struct node *node),
			  void *context);
/* Takes over `text`. Returns a new reference, or NULL if memory is short or `text` is NULL. */
struct file_key *file_key_get(struct lock_state *state, char *text);
void file_key_put(struct lock_state *state, struct file_key *key);
/* Moves a node from the key that it has, if any, to `key`, if any. */
void file_key_assign(struct lock_state *state, struct node *node, struct file_key *key);
