/* What it takes to get past one kind of backing's own caches. */
#pragma once

#include "support/backing.h"

#include <sys/stat.h>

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
	bool appends;		 /* O_APPEND is safe to pass on */
	bool reads_ahead;	 /* it keeps data that it read ahead, even with O_DIRECT */
};

struct recipe recipe_for(const struct backing *backing);

/* Each returns 0 or -errno. */

/* Fresh attributes of a name in a directory or, if it is "", of the descriptor. Follows no symbolic link. */
int recipe_stat(const struct recipe *recipe, int fd, const char *name, struct stat *ret_attributes);
/* Makes the next use of a name in the directory fresh. */
int recipe_refresh_names(const struct recipe *recipe, int directory_fd);
/* Makes the next read of an open file or directory fresh. */
int recipe_refresh_file(const struct recipe *recipe, int fd);
int recipe_refresh_listing(const struct recipe *recipe, int fd);
int recipe_publish(const struct recipe *recipe, int fd);
