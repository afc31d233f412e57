/* The kernel's table of mounts. Reading it touches no file system, so it cannot hang. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <sys/types.h>

enum { MOUNT_TYPE_BYTES = 64, MOUNT_OPTIONS_BYTES = 4096 };

/* A field that is too long is cut. */
struct mount_entry {
	int id;
	dev_t device;
	char mountpoint[PATH_MAX];
	char type[MOUNT_TYPE_BYTES];
	char source[PATH_MAX];
	char options[MOUNT_OPTIONS_BYTES]; /* the mount's and then the file system's, separated by commas */
};

/* Parses one line of /proc/self/mountinfo, which it overwrites. Returns 0 or -EBADMSG. */
int mountinfo_parse(char *line, struct mount_entry *ret_entry);

/* Whether a list that is separated by commas has that very option. */
bool mount_options_have(const char *options, const char *option);
/* The number after a label such as "mnt_id:" in /proc/self/fdinfo. Returns it, -ENODATA or another -errno. */
long fdinfo_number(int fd, const char *label);

/* Visits this namespace's mounts, oldest first. Returns 0 or -errno. */
int mountinfo_each(void (*visit)(void *context, const struct mount_entry *entry), void *context);
/* The mount that `fd` is in; O_PATH will do. Returns 0 or -errno. */
int mountinfo_of_fd(int fd, struct mount_entry *ret_entry);
/* These two return 0, -ENOENT if there is none, or another -errno. */
int mountinfo_of_id(int id, struct mount_entry *ret_entry);
/* The latest mount on a canonical path. */
int mountinfo_of_mountpoint(const char *path, struct mount_entry *ret_entry);
