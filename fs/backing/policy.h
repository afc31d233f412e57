/* How to use one kind of backing so that its own caches hide nothing. Each kind has a file that fills this in, and
 * the layers above ask it to act. Unless it says otherwise, a function returns 0 or -errno, and may block. */
#pragma once

#include "fs/backing/attributes.h"

#include <sys/types.h>

struct backing;

/* Constant once it is chosen. */
struct policy {
	bool is_remote;	   /* any call may take a round trip, and what the backing has cached may be stale */
	bool has_identity; /* an inode number stays with its file, at least on this host */
	bool has_birth;	   /* and so does a time of birth */
	bool counts_links;
	bool shares_inodes; /* between a file and its successor, so calls take turns; see turns.h */
	bool asks_by_path;  /* each call sends a whole path, so a name in the backing's cache cannot lead it astray */
	bool checks_opens;  /* an open of a directory finds out if it has been removed */
	bool has_attribute_cache; /* `recall` also knows of this host's later changes */
	bool keeps_directories;	  /* see fs/tree/kept.h */
	bool gathers_writes;	  /* see fs/cache/gather.h */
	int kept_open_flags, added_open_flags;

	/* Fresh attributes of a name in a directory or, if it is "", of the descriptor. Follows no symbolic link. */
	int (*stat)(const struct policy *policy, int fd, const char *name, struct attributes *ret_attributes);
	/* The attributes that came with the server's last answer about the file, which mostly takes no request. If it
	 * is NULL, only `stat` can be relied on. Otherwise paths are walked name by name; see fs/tree/steps.h. */
	int (*recall)(const struct policy *policy, int fd, struct attributes *ret_attributes);
	/* The size of an open file, even if its name is gone. */
	int (*size)(const struct policy *policy, int fd, off_t *ret_size);
	/* Whether an open file has lost its name and number to the file that now shows these attributes. A backing
	 * without identity cannot tell when both have the same size and time. NULL if there is no asking. */
	bool (*was_replaced)(const struct policy *policy, int fd, const struct stat *named);

	/* Makes the next use of the name fresh. It may find that the name is missing, and then gives -ENOENT. */
	int (*refresh_name)(const struct policy *policy, int directory_fd, const char *name);
	/* Makes the next read of an open file fresh. */
	int (*refresh_file)(const struct policy *policy, int fd);
	/* Makes what was written through the descriptor visible to every host. NULL if each write does so. */
	int (*publish)(int fd);

	/* These three return a count or -errno. A read is short only at the end of the file. */
	ssize_t (*read)(int fd, char *buffer, size_t size, off_t offset);
	ssize_t (*append)(const struct policy *policy, int fd, const char *data, size_t size, off_t *ret_offset);
	/* NULL if a copy would go through a cache that reads and writes pass by. */
	ssize_t (*copy)(int from, off_t from_offset, int to, off_t to_offset, size_t size, unsigned flags);

	/* Whether the failure to create a name may only mean that another host was creating or removing it. */
	bool (*may_have_raced)(int error);
	/* Its SEEK_DATA and SEEK_HOLE cannot be relied on, so a file counts as data throughout. */
	bool hides_holes;
	/* It reports a name that exists as EPERM. */
	bool hides_eexist;
	/* A publish does not wait for writes that an fsync is waiting for. */
	bool fsync_hides_writes;
	/* A removed file keeps its name, with no links, until its last close on any host. */
	bool keeps_removed_names;
	/* O_CREAT without O_EXCL must not meet a file that another host has just made. */
	bool creates_only_exclusively;
};

/* Whether a write can return before the server has it, and so can fail later. */
static inline bool policy_writes_late(const struct policy *policy)
{
	return policy->publish || policy->gathers_writes;
}

/* `inode_keys`: the volume's hosts agree on inode numbers. */
struct policy policy_for(const struct backing *backing, bool inode_keys);
/* Whether the policy for one mount of a backing is safe for a later one. */
bool policy_carries_over(const struct backing *before, const struct backing *now);

/* The flags with which to open a regular file for an application that gave `flags`. They never create or truncate. */
int policy_open_flags(const struct policy *policy, int flags);
/* Attributes from the backing's cache, which are enough to tell which file it is. -ENOENT if an open by name
 * has reached a file that was removed. */
int policy_identify(const struct policy *policy, int fd, struct attributes *ret_attributes);
/* Whether a name leads anywhere now, and to what. */
int policy_look_up(const struct policy *policy, int directory_fd, const char *name, struct attributes *ret_attributes);
/* These need `recall`. The first gives the attributes of a file that was opened just after `refresh_name`. The second
 * is policy_look_up that also returns an O_PATH descriptor, or -errno. */
int policy_stat_refreshed(const struct policy *policy, int fd, struct attributes *ret_attributes);
int policy_find(const struct policy *policy, int directory_fd, const char *name, struct attributes *ret_attributes);
/* The same for a name that this host has just made. */
int policy_find_made(const struct policy *policy, int directory_fd, const char *name,
		     struct attributes *ret_attributes);
/* SEEK_DATA or SEEK_HOLE. Returns the offset or -errno. */
off_t policy_seek(const struct policy *policy, int fd, off_t offset, int whence);
