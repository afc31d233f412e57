/* An SFTP server follows symbolic links, and a kept directory may have become one:
 *
 *   host A   looks d up, and keeps it
 *   host B   replaces d with a link to e, and locks e/f
 *   host A   opens d/f, which the server takes for e/f, and would lock it under the key d/f
 *
 * So the directories above an open file are asked for again before its first lock. */
#pragma once

#include "fs/cache/cache.h"

/* Returns 0, or -ENOLCK if its key may be wrong or the backing has not answered within `timeout`. */
int path_proof_require(struct cache *cache, struct handle *handle);
