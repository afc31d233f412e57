/* The directory under a file system that is not mounted is this host's alone: a volume there would lock nothing. */
#pragma once

#include <limits.h>
#include <stdbool.h>

#define FSTAB_PATH "/etc/fstab"

/* Whether the file `table` lists a file system at or above the absolute `path` that is not mounted. An automount is
 * set off. A table that cannot be read lists nothing. */
bool fstab_lists_unmounted(const char *table, const char *path, char ret_mountpoint[PATH_MAX]);
