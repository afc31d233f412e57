/* The part of a refresh that deals with open files. Those that a notice has named lose their pages. The others that
 * have pages keep them if they prove unchanged. Each gets its right size. */
#pragma once

#include "fs/cache/cache.h"

/* Once a refresh has raised the generation, counted the notices and revoked the names; one call at a time. Returns 0,
 * or the first error in dropping pages; it tries every file, and what it could not do stays owed. Kernel. */
int check_open_files(struct cache *cache, uint64_t generation, uint64_t notices);
