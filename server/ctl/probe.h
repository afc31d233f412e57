/* System calls on a mount that may never answer. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

/* Returns 0 or -errno, and may fill `result`. It runs in a child process, which has no open files. */
typedef int probe_function(const void *argument, void *result);

struct probe {
	int start_error; /* 0 or -errno */
	struct outcome *outcome;
	size_t size;
	pid_t child;
	int pipe_fd;
	int64_t deadline_ms;
};

/* The two halves of probe_run, for running several at once. Each start needs its finish, which reports any failure. */
void probe_start(struct probe *probe, probe_function *function, const void *argument, size_t size, int64_t timeout_ms);
int probe_finish(struct probe *probe, void *result);

/* Returns what `function` does, or -ETIMEDOUT, or another -errno if it could not be run. `result` has `size` bytes,
 * which are written only on success. */
int probe_run(probe_function *function, const void *argument, void *result, size_t size, int64_t timeout_ms);
