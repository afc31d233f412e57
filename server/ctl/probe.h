/* System calls on a mount that may never answer. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Returns 0 or -errno, and may fill `result`. It runs in a child process, which has no open files. */
typedef int probe_function(const void *argument, void *result);

/* Returns what `function` does, or -ETIMEDOUT, or another -errno if it could not be run. `result` has `size` bytes,
 * which are written only on success. */
int probe_run(probe_function *function, const void *argument, void *result, size_t size, int64_t timeout_ms);
