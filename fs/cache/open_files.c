#include "fs/cache/open_files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

enum { PROC_PATH_BYTES = 64 };

static const ino_t host_pid_namespace = 0xEFFFFFFC; /* the kernel's PROC_PID_INIT_INO */

struct search {
	dev_t device;
	open_file_visitor *visit;
	void *context;
	bool was_refused;
};

/* A process may exit, or close the descriptor, at any time. */
static int note_failure(struct search *search, int error)
{
	if (error == EACCES || error == EPERM)
		search->was_refused = true;
	bool is_shortage = error == ENOMEM || error == EMFILE || error == ENFILE;
	return is_shortage ? -error : 0;
}

/* With an empty mask, FUSE tells the device even to a user whom the mount does not admit. */
static int inspect_descriptor(struct search *search, pid_t pid, long fd)
{
	char link[PROC_PATH_BYTES];
	snprintf(link, sizeof link, "/proc/%d/fd/%ld", pid, fd);
	struct statx file;
	if (statx(AT_FDCWD, link, AT_STATX_DONT_SYNC | AT_NO_AUTOMOUNT, 0, &file) < 0)
		return note_failure(search, errno);
	if (makedev(file.stx_dev_major, file.stx_dev_minor) != search->device)
		return 0;
	return search->visit(search->context, &(struct open_file){ pid, file.stx_ino, link });
}

/* Finds the next entry whose name is a number. Returns 1, 0 at the end, or -errno. */
static int next_number(struct search *search, DIR *directory, long *ret_number)
{
	for (;;) {
		errno = 0;
		const struct dirent *entry = readdir(directory);
		if (!entry)
			return note_failure(search, errno);
		char *end;
		*ret_number = strtol(entry->d_name, &end, 10);
		if (*end == '\0')
			return 1;
	}
}

static int inspect_process(struct search *search, pid_t pid)
{
	char path[PROC_PATH_BYTES];
	snprintf(path, sizeof path, "/proc/%d/fd", pid);
	DIR *descriptors = opendir(path);
	if (!descriptors)
		return note_failure(search, errno);
	int r = 0;
	for (long fd = 0; r == 0 && (r = next_number(search, descriptors, &fd)) > 0;)
		r = inspect_descriptor(search, pid, fd);
	closedir(descriptors);
	return r;
}

/* It differs from getpid(2) if /proc is that of an outer pid namespace. */
static long own_number_in_proc(void)
{
	char number[PROC_PATH_BYTES] = "";
	return readlink("/proc/self", number, sizeof number - 1) > 0 ? strtol(number, NULL, 10) : -1;
}

int open_files_search(dev_t device, open_file_visitor *visit, void *context)
{
	struct search search = { .device = device, .visit = visit, .context = context };
	long self = own_number_in_proc();
	DIR *processes = opendir("/proc");
	if (!processes)
		return -errno;
	int r = 0;
	for (long pid = 0; r == 0 && (r = next_number(&search, processes, &pid)) > 0;)
		r = pid == self ? 0 : inspect_process(&search, (pid_t)pid);
	closedir(processes);
	return r == 0 && search.was_refused ? -EACCES : r;
}

bool open_files_may_be_hidden(void)
{
	struct stat namespace;
	if (stat("/proc/self/ns/pid", &namespace) < 0)
		return errno != ENOENT; /* a kernel may be built without pid namespaces */
	return namespace.st_ino != host_pid_namespace;
}
