/* A file's attributes, as the backing gives them. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

struct attributes {
	struct stat stat;
	uint64_t birth;	      /* tells a file from an earlier one with its inode number; 0 if unknown */
	uint64_t handle_hash; /* tells it from any other with its device and inode number; 0 if unknown */
	bool is_automount;    /* it stands for a file system that is mounted once a path goes through it */
};

/* Once for the process, before it has threads that serve. An NFS server shows all btrfs subvolumes of an export as one
 * device, in which inode numbers repeat. Only the file handles differ, so from now on they are read too. */
void attributes_add_file_handles(void);

/* One statx(2) of a name in a directory or, if it is "", of the descriptor. `sync` is one of AT_STATX_*. It follows no
 * symbolic link. Returns 0 or -errno. */
int attributes_read(int fd, const char *name, int sync, bool with_birth, struct attributes *ret_attributes);

/* `birth` is as in struct attributes. */
struct statx attributes_as_statx(const struct stat *attributes, uint64_t birth);

/* Whether the size or the times show a change. */
bool attributes_differ(const struct stat *a, const struct stat *b);
