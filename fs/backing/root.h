/* The backing directory, from which every path is walked. It is opened before mounting, so that a mount can cover its
 * own backing. If the backing dies it is let go, and another takes its place once it is mounted again. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <sys/types.h>

/* The directory in one mount of the backing. */
struct root_directory {
	int fd;	       /* constant, like the next two */
	int volume_fd; /* O_PATH; the directory with the marker, which is this one or one above it */
	dev_t device;
	atomic_uint references;
};

struct backing_root {
	dev_t first_device;   /* constant */
	atomic_ullong device; /* of the latest directory; this and the next: changed under the mutex */
	atomic_uint epoch;    /* counts the directories that have taken the place of another */

	pthread_mutex_t mutex;		/* no other lock is taken under it */
	struct root_directory *current; /* mutex; NULL while it is let go */
};

/* Takes over `fd`, even if it fails. `volume_root` is "" for /. Returns 0 or -errno. */
int root_directory_new(int fd, const char *volume_root, struct root_directory **ret_directory);
/* The last one closes the descriptors, which may block. It accepts NULL. */
void root_directory_unref(struct root_directory *directory);

/* These two take over the reference. */
void backing_root_init(struct backing_root *root, struct root_directory *directory);
void backing_root_replace(struct backing_root *root, struct root_directory *directory);
/* Also at the end. It accepts a root that is zeroed. */
void backing_root_let_go(struct backing_root *root);

/* A new reference, or NULL while it is let go. */
struct root_directory *backing_root_get(struct backing_root *root);

/* Each mount of the backing has a device number of its own. This gives the one that the first had. */
dev_t backing_root_steady_device(const struct backing_root *root, dev_t device);
