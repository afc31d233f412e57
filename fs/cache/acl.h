/* The kernel checks a caller against the ACL that it has cached. Nobody may be credited with a group because of an
 * entry that another host has removed since; see fs/backing/credentials.h. */
#pragma once

#include "fs/cache/cache.h"

#define ACCESS_ACL_XATTR "system.posix_acl_access"

/* Before the reply that holds the ACL. A size of 0 is for none. Never blocks. */
void acl_note_shown(struct cache *cache, struct node *node, const void *value, size_t size);
/* Whether the kernel has been shown no ACL, or the one that the descriptor's file has now. It may block. */
bool acl_is_as_shown(struct node *node, int fd);
