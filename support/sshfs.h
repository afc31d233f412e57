/* sshfs keeps its cache options to itself, so they are read from its command line. */
#pragma once

#include "support/mountinfo.h"

#include <stdbool.h>

/* Appends the -o options of the process that serves `mount`. Returns false unless exactly one such process is seen. */
bool sshfs_add_options(struct mount_entry *mount);
