/* Opening files on the backing. No symbolic link is ever followed. */
#pragma once

#include <fuse_lowlevel.h>

/* A path that leads to whatever a descriptor is open on, and is not followed beyond a symbolic link. */
struct descriptor_path {
	char text[sizeof "/proc/self/fd/2147483647"];
};

struct descriptor_path descriptor_path(int fd);

/* Closes one that is not negative, and has nothing to publish. It leaves -1. */
void descriptor_done(int *fd);
/* Declares one that is closed at the end of its scope. */
#define AUTO_DESCRIPTOR(name) __attribute__((cleanup(descriptor_done))) int name = -1

/* These act as the caller of `request`, or as the daemon if that is NULL, and return a descriptor or -errno. */

/* Opens a name in a directory, or with "" the descriptor's own file again. */
int descriptor_open(fuse_req_t request, int fd, const char *name, int flags, mode_t mode);
/* Opens a path of any length below `root`. It overwrites `path`. */
int descriptor_open_path(fuse_req_t request, int root, char *path, int flags);
/* The same for O_PATH, name by name, with what the caller may borrow to search each directory. */
int descriptor_find_on_loan(fuse_req_t request, int root, char *path);
