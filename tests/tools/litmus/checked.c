/* Expectations, and system calls that must succeed. */
#include "tests/tools/litmus/litmus.h"

#include <err.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

int random_below(int limit)
{
	return (int)(random() % limit);
}

void violation(const char *what, uint64_t seen, uint64_t wanted)
{
	if (oracle->violations++ < MOST_REPORTS)
		printf("VIOLATION %s: %" PRIu64 " against %" PRIu64 "\n", what, seen, wanted);
}

void expect_equal(const char *what, uint64_t seen, uint64_t wanted)
{
	if (seen != wanted)
		violation(what, seen, wanted);
}

void expect_at_least(const char *what, uint64_t seen, uint64_t wanted)
{
	if (seen < wanted)
		violation(what, seen, wanted);
}

pid_t fork_or_fail(void)
{
	pid_t pid = fork();
	if (pid < 0)
		err(FAILED, "fork");
	return pid;
}

int open_on(int host, const char *name, int flags)
{
	char path[PATH_MAX];
	snprintf(path, sizeof(path), "%s/%s", directories[host], name);
	int fd = open(path, O_RDWR | flags, 0644);
	if (fd < 0)
		err(FAILED, "open %s", path);
	return fd;
}

int open_data(int host, int worker, int flags)
{
	char name[32];
	snprintf(name, sizeof(name), "litmus-data%d", worker);
	return open_on(host, name, flags);
}

void close_or_fail(int fd)
{
	if (close(fd) < 0)
		err(FAILED, "close");
}

void resize(int fd, off_t pages)
{
	if (ftruncate(fd, pages * PAGE_BYTES) < 0)
		err(FAILED, "ftruncate");
}

void write_end_of_page(int fd, off_t page)
{
	if (pwrite(fd, "", 1, (page + 1) * PAGE_BYTES - 1) != 1)
		err(FAILED, "pwrite");
}

void write_word(int fd, uint64_t index, uint64_t value)
{
	if (pwrite(fd, &value, sizeof(value), (off_t)(index * sizeof(value))) != sizeof(value))
		err(FAILED, "pwrite");
}

/* Past the end of the file, it is 0. */
uint64_t read_word(int fd, uint64_t index)
{
	uint64_t value = 0;
	if (pread(fd, &value, sizeof(value), (off_t)(index * sizeof(value))) < 0)
		err(FAILED, "pread");
	return value;
}

uint64_t size_of(int fd)
{
	struct stat status;
	if (fstat(fd, &status) < 0)
		err(FAILED, "fstat");
	return status.st_size;
}

struct view map_on(int host)
{
	struct view view = { .host = host, .fd = open_on(host, MAPPED_NAME, 0) };
	view.pages = mmap(NULL, MOST_PAGES * sizeof(struct page), PROT_READ | PROT_WRITE, MAP_SHARED, view.fd, 0);
	if (view.pages == MAP_FAILED)
		err(FAILED, "mmap");
	return view;
}

void unmap(struct view *view)
{
	munmap(view->pages, MOST_PAGES * sizeof(struct page));
	close_or_fail(view->fd);
}
