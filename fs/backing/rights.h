/* What a thread may do beyond its user and group, which is all that a FUSE request tells. The thread must be waiting
 * for its request, so that it cannot change any of this meanwhile. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* A set of capabilities is a uint64_t, one bit each. */
#define CAPABILITY(number) (UINT64_C(1) << (number))

struct rights {
	uid_t uid; /* these two: for file access; -1 if the thread has ended */
	gid_t gid;
	uint64_t capabilities; /* effective, in its own user namespace */
	size_t group_count, group_capacity;
	gid_t *groups; /* supplementary; to free */
};

/* Whether /proc numbers threads as this process's pid namespace does. If not, the rest would describe a stranger. */
bool rights_can_be_read(void);

/* Fills in `rights`, which is zeroed or has been used before. Returns 0 or -errno. */
int rights_read(pid_t thread, struct rights *rights);
/* Returns 0 or -ENOMEM. */
int rights_add_group(struct rights *rights, gid_t group);

/* The inode number of a thread's user namespace, or 0 if it cannot be read. */
ino_t rights_namespace(pid_t thread);
/* Whether both ids have a number in the user namespace of a thread, which is not the daemon's own. */
bool rights_namespace_maps(pid_t thread, uid_t uid, gid_t gid);
