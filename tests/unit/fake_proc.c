#include "tests/unit/fake_proc.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

int __real_open64(const char *path, int flags, ...), __wrap_open64(const char *path, int flags, ...);

atomic_int fake_proc_reads;

static struct fake_process {
	bool exists;
	int32_t parent;
	int64_t started_ms;
} processes[FAKE_PROCESSES];

static struct fake_process *process_of(long pid)
{
	assert(pid >= FAKE_PID && pid < FAKE_PID + FAKE_PROCESSES);
	return &processes[pid - FAKE_PID];
}

void fake_proc_reset(void)
{
	memset(processes, 0, sizeof processes);
	fake_proc_reads = 0;
}

void fake_proc_add(int32_t pid, int32_t parent, int64_t started_ms)
{
	*process_of(pid) = (struct fake_process){ true, parent, started_ms };
}

void fake_proc_remove(int32_t pid)
{
	process_of(pid)->exists = false;
}

/* The command looks like the fields that follow it. */
static int open_stat(long pid, const struct fake_process *process)
{
	long long ticks = process->started_ms / 1000 * sysconf(_SC_CLK_TCK);
	int fd = memfd_create("stat", MFD_CLOEXEC);
	if (fd < 0)
		abort();
	int length = dprintf(fd, "%ld (a) S 7 (b) S %d 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 %lld 23\n", pid,
			     process->parent, ticks);
	if (length < 0 || lseek(fd, 0, SEEK_SET) < 0)
		abort();
	return fd;
}

int __wrap_open64(const char *path, int flags, ...)
{
	assert(!(flags & O_CREAT));
	char *file = NULL;
	long pid = strncmp(path, "/proc/", strlen("/proc/")) == 0 ? strtol(path + strlen("/proc/"), &file, 10) : 0;
	if (pid < FAKE_PID)
		return __real_open64(path, flags);
	char stat_file[sizeof "/task/-9223372036854775808/stat"];
	(void)snprintf(stat_file, sizeof stat_file, "/task/%ld/stat", pid);
	bool is_stat = strcmp(file, stat_file) == 0;
	fake_proc_reads += is_stat;
	if (is_stat && process_of(pid)->exists)
		return open_stat(pid, process_of(pid));
	errno = ENOENT;
	return -1;
}
