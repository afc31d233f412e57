/* The size of an open file, by reading it: for a client whose reads are right where its stat is not. The descriptor
 * must be open for reading, and pass the client's cache. */
#pragma once

#include <sys/types.h>

/* Returns 1 if the file has this size, 0 if not, or -errno. */
int file_end_is_at(int fd, off_t size);
/* It takes one read if `likely_size` is right, and otherwise two for each bit of the size. Returns 0 or -errno. */
int file_end_find(int fd, off_t likely_size, off_t *ret_size);
