/* st_blocks. The backing does not count stores that are still in the kernel's cache, and `tar --sparse` takes a file
 * with no blocks for one hole, which it does not read. */
#pragma once

#include "fs/cache/pages.h"

/* Whether a store could make these attributes wrong in that way, with no request. Then the kernel must not keep them.
 */
static inline bool blocks_may_hide_stores(struct node *node, const struct stat *attributes)
{
	return attributes->st_size > 0 && attributes->st_blocks == 0 && pages_of(node)->mappers > 0;
}

/* Corrects attributes on their way to the kernel. Returns whether it may keep them. */
static inline bool blocks_present(struct node *node, struct stat *attributes)
{
	if (!blocks_may_hide_stores(node, attributes))
		return true;
	if (pages_may_be_dirty(node))
		attributes->st_blocks = 1;
	return false;
}
