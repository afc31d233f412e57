/* Which key each open file locks under. */
#pragma once

#include "fs/locks/internal.h"

/* A path key to free, or NULL. With no server to join the spellings of a file, and no other mount to agree with, they
 * get one key. */
char *file_key_for_path(const struct filesystem_config *config, const char *path);
/* The node's key as a string to free. Returns 0, -ENOMEM, or -ENOLCK if hosts cannot agree on one. */
int file_key_name(struct locks *locks, struct node *node, char **ret_text);

/* Gives the node a key if it has none, and returns a reference. No rename moves it until file_key_submitted.
 * It sets the call's key, `onehost`, `coherent` and `incarnation`. Returns 0, -ENOMEM, -ENOLCK, or -EAGAIN if a rename
 * of the file is still in progress after `patience_ms`, which may be NEVER. If the node has a key, only the last can
 * happen. */
int file_key_begin(struct locks *locks, struct node *node, struct lock_call *call, int64_t patience_ms,
		   struct file_key **ret_key);
void file_key_submitted(struct locks *locks, struct file_key *key);
/* Drops a reference. It accepts NULL. */
void file_key_end(struct locks *locks, struct file_key *key);
/* Takes the key from a node that has no handle left. */
void file_key_leave(struct locks *locks, struct node *node);

/* The rest need the locks' mutex. */

struct file_key *file_key_find(struct locks *locks, const char *text);
/* Whether a rename is in progress at or above it. The client may then know the file by either name. */
bool file_key_is_moving(const struct locks *locks, const char *text);
/* Whether the client may mean this key by `text`. */
bool file_key_answers_to(const struct locks *locks, const struct file_key *key, const char *text);
/* Visits the nodes of each such key that may have dirty mapped pages. */
void file_key_each_mapped(struct locks *locks, const char *text, void (*visit)(void *context, struct node *node),
			  void *context);
/* Takes over `text`. Returns a new reference, or NULL if memory is short. */
struct file_key *file_key_get(struct locks *locks, char *text);
void file_key_put(struct locks *locks, struct file_key *key);
/* Moves a node from the key that it has, if any, to `key`, if any. */
void file_key_assign(struct locks *locks, struct node *node, struct file_key *key);
