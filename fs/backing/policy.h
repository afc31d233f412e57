/* What it takes to get past one kind of backing's own caches. */
#pragma once

#include "fs/fuse/session.h"

#include <sys/stat.h>

struct attributes {
	struct stat stat;
	uint64_t birth; /* tells a file from an earlier one with its inode number; 0 if unknown */
};

enum publish_method {
	PUBLISH_NEEDLESS, /* a write that has returned is there for every host */
	PUBLISH_BY_CLOSE,
	PUBLISH_BY_SYNC,
};

struct recipe {
	enum publish_method publish;
	bool remote;		 /* its attributes and listings may be stale unless it is told to ask */
	bool direct;		 /* files are opened O_DIRECT, so that it caches no data */
	bool names_by_directory; /* it trusts a cached name until it sees the directory change */
	bool has_identity;	 /* an inode number stays with its file, at least on this host */
	bool has_birth;		 /* and so does a time of birth */
	bool appends;		 /* O_APPEND is safe to pass on */
	bool sshfs;		 /* it counts no links, and reports most errors as EPERM */
	bool attributes_by_open; /* only an open makes it ask the server for attributes */
};

struct recipe recipe_for(const struct filesystem_config *config);

/* A path that leads to whatever a descriptor is open on, and is not followed beyond a symbolic link. */
struct descriptor_path {
	char text[sizeof "/proc/self/fd/2147483647"];
};

struct descriptor_path descriptor_path(int fd);

/* The flags with which to open a regular file for an application that gave `flags`. They never create or truncate. */
int recipe_open_flags(const struct recipe *recipe, int flags);

bool attributes_differ(const struct stat *a, const struct stat *b);

/* Whether an open file has lost its name and number to the file that now shows these attributes. A backing without
 * identity cannot tell when both have the same size and time. */
bool recipe_was_replaced(const struct recipe *recipe, int fd, const struct stat *attributes);

/* The rest return 0 or -errno. */

/* Fresh attributes of a name in a directory or, if it is "", of the descriptor. Follows no symbolic link. */
int recipe_stat(const struct recipe *recipe, int fd, const char *name, struct attributes *ret_attributes);
/* The same from its cache, which is enough to tell which file it is. */
int recipe_identify(const struct recipe *recipe, int fd, struct attributes *ret_attributes);
/* The size of an open file, even if its name is gone. */
int recipe_size(const struct recipe *recipe, int fd, off_t *ret_size);
/* Makes the next use of a name in the directory fresh. */
int recipe_refresh_names(const struct recipe *recipe, int directory_fd);
/* Makes the next read of an open file fresh. */
int recipe_refresh_file(const struct recipe *recipe, int fd);
int recipe_publish(const struct recipe *recipe, int fd);
