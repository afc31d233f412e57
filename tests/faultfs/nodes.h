/* The files that the kernel knows of. Each is held by an O_PATH descriptor, so no call needs a path or a lock on one.
 */
#pragma once

#include <fuse_lowlevel.h>

struct link {
	char text[sizeof "/proc/self/fd/-2147483648"];
};

/* A path for the calls that take no O_PATH descriptor. */
struct link link_to(int fd);

void nodes_init(int root);
int node_fd(fuse_ino_t id);

/* Counts one lookup, and lets the kernel cache nothing. Returns 0 or -errno. */
int node_look_up(fuse_ino_t parent, const char *name, struct fuse_entry_param *ret_entry);
void node_forget(fuse_ino_t id, uint64_t lookups);
