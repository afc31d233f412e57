/* Who may use the directories that were seen lately. With allow_other the kernel checks that, and each change in a
 * directory makes it forget the mode with the times:
 *
 *   unlink 1   fuse_dir_changed invalidates all of the directory's attributes
 *   unlink 2   fuse_permission sends GETATTR for the mode
 *
 * That GETATTR need not cost a request, while the kernel would otherwise still have trusted the mode. Either it is
 * known to be for such a check, or the backing has cached the attributes that came with the change. */
#pragma once

#include "fs/cache/cache.h"

/* `attributes` have come from the backing. It ignores all but directories. */
void access_remember(struct cache *cache, const struct node *node, struct trust trust, const struct stat *attributes);
/* After anything that may have changed the mode or the owner of the node. It never blocks. */
void access_forget(struct cache *cache, const struct node *node);

/* Whether a GETATTR can be answered so. The kernel must not cache that answer. It may block. */
bool access_recall(struct cache *cache, fuse_req_t request, struct node *node, struct stat *ret_attributes);
