#include "fs/backing/descriptor.h"

#include "fs/backing/credentials.h"
#include "support/syscall.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

struct descriptor_path descriptor_path(int fd)
{
	struct descriptor_path path;
	snprintf(path.text, sizeof path.text, "/proc/self/fd/%d", fd);
	return path;
}

void descriptor_done(int *fd)
{
	if (*fd >= 0)
		close(*fd);
	*fd = -1;
}

static int open_once(int fd, const char *path, int flags, mode_t mode)
{
	if (!*path)
		return or_errno(open(descriptor_path(fd).text, flags));
	struct open_how how = { .flags = (unsigned)flags | O_NOFOLLOW, .mode = mode, .resolve = RESOLVE_NO_SYMLINKS };
	return or_errno(syscall(SYS_openat2, fd, path, &how, sizeof how));
}

/* EWOULDBLOCK means that a file server on this host has a lease to give up first. */
static int open_below(int fd, const char *path, int flags, mode_t mode)
{
	int r = open_once(fd, path, flags, mode);
	if (r == -EWOULDBLOCK)
		r = open_once(fd, path, flags & ~O_NONBLOCK, mode);
	return r;
}

int descriptor_open(fuse_req_t request, int fd, const char *name, int flags, mode_t mode)
{
	int r = caller_assume(request);
	if (r < 0)
		return r;
	/* With a name, a loan for the directory would count for the file too. */
	if (request && !*name)
		caller_borrow_for(fd, "", LOAN_ALL);
	r = open_below(fd, name, flags, mode);
	caller_resume();
	return r;
}

/* A tree can be deeper than the longest path that one call takes. */
static int open_in_steps(int root, char *path, int flags)
{
	int fd = root;
	for (;;) {
		bool too_long = strnlen(path, PATH_MAX) == PATH_MAX;
		char *cut = too_long ? memrchr(path, '/', PATH_MAX) : NULL;
		if (cut)
			*cut = '\0';
		int next = open_below(fd, path, cut ? O_PATH | O_CLOEXEC | O_DIRECTORY : flags, 0);
		if (fd != root)
			close(fd);
		if (next < 0 || !cut)
			return next;
		fd = next;
		path = cut + 1;
	}
}

int descriptor_open_path(fuse_req_t request, int root, char *path, int flags)
{
	int r = caller_assume(request);
	if (r < 0)
		return r;
	r = open_in_steps(root, path, flags);
	caller_resume();
	return r;
}

static int find_name_on_loan(fuse_req_t request, int directory_fd, const char *name)
{
	int r = caller_assume(request);
	if (r < 0)
		return r;
	caller_borrow_for(directory_fd, "", LOAN_SEARCH);
	r = open_below(directory_fd, name, O_PATH | O_CLOEXEC, 0);
	caller_resume();
	return r;
}

int descriptor_find_on_loan(fuse_req_t request, int root, char *path)
{
	int fd = find_name_on_loan(request, root, strsep(&path, "/"));
	while (fd >= 0 && path) {
		int next = find_name_on_loan(request, fd, strsep(&path, "/"));
		close(fd);
		fd = next;
	}
	return fd;
}
