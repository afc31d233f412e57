/* A thread would not do. Once a FUSE daemon has read a request, request_wait_answer() ignores even SIGKILL, and a
 * process cannot exit while one of its threads sleeps there. A child can be left behind. */
#include "server/ctl/probe.h"

#include "support/clock.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdalign.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

/* Shared with the child. The parent reads it only after the child has closed its end of the pipe. */
struct outcome {
	int code;
	alignas(max_align_t) char result[];
};

/* A child that is left behind must not keep open a pipe that latchctl's caller reads to its end. */
static _Noreturn void run_child(probe_function *function, const void *argument, struct outcome *outcome, int pipe_fd)
{
	if (dup2(pipe_fd, STDIN_FILENO) < 0)
		_exit(EXIT_FAILURE);
	closefrom(STDIN_FILENO + 1);
	outcome->code = function(argument, outcome->result);
	_exit(EXIT_SUCCESS);
}

static int await_hangup(int pipe_fd, int64_t timeout_ms)
{
	int64_t deadline = clock_awake_ms() + timeout_ms;
	for (int64_t left = timeout_ms; left > 0; left = deadline - clock_awake_ms()) {
		int ready = poll(&(struct pollfd){ .fd = pipe_fd }, 1, (int)left);
		if (ready > 0)
			return 0;
		if (ready < 0 && errno != EINTR)
			return -errno;
	}
	return -ETIMEDOUT;
}

static int await_child(pid_t child, int pipe_fd, int64_t timeout_ms)
{
	int r = await_hangup(pipe_fd, timeout_ms);
	if (r < 0) {
		kill(child, SIGKILL);
		return r;
	}
	/* ECHILD: latchctl was started with SIGCHLD ignored. */
	if (waitpid(child, NULL, 0) < 0 && errno != ECHILD)
		return -errno;
	return 0;
}

static int run_in_child(probe_function *function, const void *argument, struct outcome *outcome, int64_t timeout_ms)
{
	int ends[2];
	if (pipe2(ends, O_CLOEXEC) < 0)
		return -errno;
	pid_t child = fork();
	if (child == 0)
		run_child(function, argument, outcome, ends[1]);
	int r = child < 0 ? -errno : 0;
	close(ends[1]);
	if (r == 0)
		r = await_child(child, ends[0], timeout_ms);
	close(ends[0]);
	return r < 0 ? r : outcome->code;
}

int probe_run(probe_function *function, const void *argument, void *result, size_t size, int64_t timeout_ms)
{
	assert(timeout_ms > 0);
	size_t bytes = sizeof(struct outcome) + size;
	struct outcome *outcome = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (outcome == MAP_FAILED)
		return -errno;
	outcome->code = -ECANCELED; /* stays if the child dies */
	int r = run_in_child(function, argument, outcome, timeout_ms);
	if (r == 0 && size > 0)
		memcpy(result, outcome->result, size);
	munmap(outcome, bytes);
	return r;
}
