/* A change made through one spelling of a path must reach what this mount has cached under the others. See
 * fs/tree/spelling.h. These do nothing unless config_has_spellings, and do not block. */
#pragma once

#include "fs/locks/internal.h"

/* Follows this mount's own change to a file. */
void spellings_note_changed_file(struct locks *locks, struct node *node);
/* Follows its own removal of a name from the tree. */
void spellings_note_lost_name(struct locks *locks, struct node *parent, const char *name);
/* For another host's notice of a lost name: visits the key of each other spelling that this mount knows. */
void spellings_each_other_key(struct locks *locks, const char *key, void (*visit)(void *context, const char *key),
			      void *context);
