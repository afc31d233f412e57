/* Warns of files that two hosts store to through mappings, with no token and no lock. The server finds them. */
#pragma once

#include "fs/locks/locks.h"

/* Before each write-back of a file that is not coherent. It does not block. */
void unordered_note_write_back(struct locks *locks, struct node *node);
/* For lock_client_hooks.unordered. */
void unordered_explain(struct locks *locks, const char *key, const char *path, const char *host);
