/* The kernel's i_size. Appends, mappings, splice and SEEK_END use it without asking, and an invalidation leaves it as
 * it is. Only the reply to a stat(2) corrects it, so the daemon makes one through its own mount. */
#pragma once

#include "fs/cache/cache.h"

/* Whether it has been checked since the last refresh began. It reads only atomics. */
bool size_is_checked(struct cache *cache, struct node *node);
/* Checks it against the backing, once for each refresh. Returns 0 or -errno. Kernel. */
int size_check(struct cache *cache, struct handle *handle);
/* The second half of that, for a caller that has read the attributes in this generation; `measured` is its result. */
int size_settle(struct cache *cache, struct node *node, int measured, const struct stat *attributes,
		uint64_t generation);
/* Has the kernel ask for it now. Returns 0 or -errno. Kernel. */
int size_renew(struct cache *cache, struct node *node);
/* Before the reply to the GETATTR of a read or a seek, which found the file to have `size`. Its wait has an end. */
void size_renew_for_io(struct cache *cache, struct node *node, off_t size);
