/* One thing that the kernel may have cached, for dentries.c and recheck.c alone. */
#pragma once

#include "fs/cache/cache.h"

/* A name or, if that is "", a file's attributes. */
struct cached_entry {
	STAILQ_ENTRY(cached_entry) link;
	enum cache_term term;
	int64_t kept_until_ms;
	fuse_ino_t id;		   /* of the directory, or of the file; the kernel may have forgotten it */
	struct revalidation *slot; /* only for a revalidation */
	struct node *node;	   /* this and the next: references, for a revalidation or a recheck */
	struct node *parent;
	bool has_changed; /* by its last recheck */
	char name[];
};
