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

/* It looks once even if the deadline has passed, as it may have while another probe was awaited. */
static int await_hangup(int pipe_fd, int64_t deadline_ms)
{
	for (;;) {
		int64_t left = deadline_ms - clock_awake_ms();
		int ready = poll(&(struct pollfd){ .fd = pipe_fd }, 1, left > 0 ? (int)left : 0);
		if (ready > 0)
			return 0;
		if (ready == 0)
			return -ETIMEDOUT;
		if (errno != EINTR)
			return -errno;
	}
}

static int await_child(const struct probe *probe)
{
	int r = await_hangup(probe->pipe_fd, probe->deadline_ms);
	if (r < 0) {
		kill(probe->child, SIGKILL);
		return r;
	}
	/* ECHILD: latchctl was started with SIGCHLD ignored. */
	if (waitpid(probe->child, NULL, 0) < 0 && errno != ECHILD)
		return -errno;
	return probe->outcome->code;
}

static int start_child(struct probe *probe, probe_function *function, const void *argument)
{
	size_t bytes = sizeof(struct outcome) + probe->size;
	struct outcome *outcome = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (outcome == MAP_FAILED)
		return -errno;
	probe->outcome = outcome;
	outcome->code = -ECANCELED; /* stays if the child dies */

	int ends[2];
	if (pipe2(ends, O_CLOEXEC) < 0)
		return -errno;
	probe->pipe_fd = ends[0];
	probe->child = fork();
	if (probe->child == 0)
		run_child(function, argument, outcome, ends[1]);
	int r = probe->child < 0 ? -errno : 0;
	close(ends[1]);
	return r;
}

void probe_start(struct probe *probe, probe_function *function, const void *argument, size_t size, int64_t timeout_ms)
{
	assert(timeout_ms > 0);
	*probe = (struct probe){ .size = size, .pipe_fd = -1, .deadline_ms = clock_awake_ms() + timeout_ms };
	probe->start_error = start_child(probe, function, argument);
}

int probe_finish(struct probe *probe, void *result)
{
	int r = probe->start_error < 0 ? probe->start_error : await_child(probe);
	if (r == 0 && probe->size > 0)
		memcpy(result, probe->outcome->result, probe->size);
	if (probe->pipe_fd >= 0)
		close(probe->pipe_fd);
	if (probe->outcome)
		munmap(probe->outcome, sizeof(struct outcome) + probe->size);
	return r;
}

int probe_run(probe_function *function, const void *argument, void *result, size_t size, int64_t timeout_ms)
{
	struct probe probe;
	probe_start(&probe, function, argument, size, timeout_ms);
	return probe_finish(&probe, result);
}
