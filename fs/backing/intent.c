#include "fs/backing/intent.h"

#include "fs/backing/rights.h"
#include "support/syscall.h"

#include <fcntl.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { LINE_BYTES = 256, TRIES = 4 };

static atomic_bool may_trace;

void intent_init(void)
{
	may_trace = rights_can_be_read();
}

/* The line starts with the call's number. Returns 0, -EAGAIN if the thread is not asleep yet, or -errno. */
static int read_line(pid_t thread, char ret_line[LINE_BYTES])
{
	char path[sizeof "/proc/2147483647/syscall"];
	snprintf(path, sizeof path, "/proc/%d/syscall", thread);
	int fd = or_errno(open(path, O_RDONLY | O_CLOEXEC));
	if (fd < 0)
		return fd;
	ssize_t length = or_errno(read(fd, ret_line, LINE_BYTES - 1));
	close(fd);
	if (length < 0)
		return (int)length;
	ret_line[length] = '\0';
	return strcmp(ret_line, "running\n") == 0 ? -EAGAIN : 0;
}

/* A 32-bit program has other numbers, but none of these is one of its calls that stat a file. */
static bool opens_or_changes(long number)
{
	switch (number) {
#ifdef SYS_open
	case SYS_open:
	case SYS_link:
	case SYS_mkdir:
	case SYS_rename:
	case SYS_rmdir:
	case SYS_symlink:
	case SYS_unlink:
#endif
#ifdef SYS_renameat
	case SYS_renameat:
#endif
	case SYS_fchmodat:
	case SYS_fchownat:
	case SYS_linkat:
	case SYS_mkdirat:
	case SYS_openat:
	case SYS_renameat2:
	case SYS_symlinkat:
	case SYS_unlinkat:
	case SYS_utimensat:
		return true;
	default:
		return false;
	}
}

bool intent_shows_no_attributes(pid_t thread)
{
	char line[LINE_BYTES];
	int r = thread > 0 && may_trace ? read_line(thread, line) : -ESRCH;
	for (int tries = 1; r == -EAGAIN && tries < TRIES; tries++) {
		sched_yield(); /* waking this thread may have taken the caller's CPU */
		r = read_line(thread, line);
	}
	if (r == -EPERM || r == -EACCES)
		may_trace = false; /* a security module would log each refusal */
	return r == 0 && opens_or_changes(strtol(line, NULL, 10));
}
