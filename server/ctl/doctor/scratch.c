#include "server/ctl/doctor/scratch.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

int scratch_create(struct scratch *scratch, int parent)
{
	scratch->parent = parent;
	snprintf(scratch->name, sizeof scratch->name, ".latchctl-doctor-%08" PRIx32, randombytes_random());
	if (mkdirat(parent, scratch->name, 0700) < 0)
		return -errno;
	scratch->fd = openat(parent, scratch->name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	int r = scratch->fd < 0 ? -errno : 0;
	if (r < 0)
		unlinkat(parent, scratch->name, AT_REMOVEDIR);
	return r;
}

/* Calls `visit` until it returns other than 0, and returns that. */
static int each_name(int directory, int (*visit)(int directory, const char *name, const char *context),
		     const char *context)
{
	struct dirent **entries;
	int count = scandirat(directory, ".", &entries, NULL, NULL), r = 0;
	if (count < 0)
		return -errno;
	for (int i = 0; i < count; i++) {
		if (r == 0)
			r = visit(directory, entries[i]->d_name, context);
		free(entries[i]);
	}
	free(entries);
	return r;
}

static int remove_file(int directory, const char *name, const char *context)
{
	unlinkat(directory, name, 0);
	return 0;
}

int scratch_remove(struct scratch *scratch)
{
	each_name(scratch->fd, remove_file, NULL);
	close(scratch->fd);
	return unlinkat(scratch->parent, scratch->name, AT_REMOVEDIR) < 0 ? -errno : 0;
}

int scratch_write(int directory, const char *name, int flags, const char *text)
{
	int fd = openat(directory, name, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC | flags, 0600);
	if (fd < 0)
		return -errno;
	ssize_t written = write(fd, text, strlen(text));
	int r = written < 0 ? -errno : (size_t)written < strlen(text) ? -ENOSPC : 0;
	return close(fd) < 0 && r == 0 ? -errno : r;
}

int scratch_replace(int directory, const char *name, const char *text)
{
	int r = scratch_write(directory, "draft", O_TRUNC, text);
	if (r < 0)
		return r;
	return renameat(directory, "draft", directory, name) < 0 ? -errno : 0;
}

int scratch_expect_open(int fd, const char *text)
{
	char found[128];
	struct stat status;
	ssize_t length = pread(fd, found, sizeof found, 0);
	if (length < 0 || fstat(fd, &status) < 0)
		return -errno;
	bool same = (size_t)length == strlen(text) && status.st_size == length && memcmp(found, text, length) == 0;
	return same ? 0 : -ESTALE;
}

int scratch_expect(int directory, const char *name, const char *text)
{
	int fd = openat(directory, name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
	if (fd < 0)
		return errno == ENOENT ? -ESTALE : -errno;
	int r = scratch_expect_open(fd, text);
	close(fd);
	return r;
}

static int is_named(int directory, const char *name, const char *wanted)
{
	return strcmp(name, wanted) == 0;
}

int scratch_lists(int directory, const char *name)
{
	return each_name(directory, is_named, name);
}
