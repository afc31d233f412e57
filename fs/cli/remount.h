/* Asks a running mount to change its options, and has the kernel change ro and rw. */
#pragma once

#include "fs/cli/arguments.h"

/* Returns mount(8)'s exit code, after logging why. After a failure nothing has changed. */
int remount_run(const struct arguments *arguments);
