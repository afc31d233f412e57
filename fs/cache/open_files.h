/* Which processes have files of a mount open, in any mount namespace.
 *
 * A container has the files through a bind mount, with another path and another mount id. Only the device number is
 * the same. It is read from what the kernel has cached, so a FUSE or NFS mount that is dead or hangs delays nothing. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct open_file {
	pid_t pid;
	uint64_t inode;	  /* 0 if the mount is another user's */
	const char *link; /* /proc/PID/fd/N */
};

/* Returns true to end the search. */
typedef bool open_file_visitor(void *context, const struct open_file *file);

/* Visits the descriptors that other processes have on that device. Returns 1 if `visit` ended the search, or else 0;
 * -EACCES if it did not, but some process could not be inspected; or another -errno. */
int open_files_search(dev_t device, open_file_visitor *visit, void *context);

/* Whether there may be processes that /proc does not list: this is not the host's pid namespace. */
bool open_files_may_be_hidden(void);
