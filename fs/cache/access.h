/* Who may use the directories that were seen lately. With allow_other the kernel checks that, and each change in a
 * directory makes it forget the mode with the times:
 *
 *   unlink 1   fuse_dir_changed invalidates all of the directory's attributes
 *   unlink 2   fuse_permission sends GETATTR for the mode
 *
 * That GETATTR need not cost a request, while the kernel would otherwise still have trusted the mode. */
#pragma once

#include "fs/cache/cache.h"

/* `attributes` have come from the backing. It ignores all but directories. */
void access_remember(struct cache *cache, const struct node *node, struct trust trust, const struct stat *attributes);
/* After anything that may have changed the mode or the owner of the node. It never blocks. */
void access_forget(struct cache *cache, const struct node *node);

/* Whether the thread's GETATTR is only such a check, and can be answered. The kernel must not cache that answer, as its
 * times may be old. */
bool access_recall(struct cache *cache, struct node *node, pid_t thread, struct stat *ret_attributes);
