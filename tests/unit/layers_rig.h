/* The tree and the cache of fs/ on a temporary directory, with no mount.
 *
 * The kernel is a record of what it was told. The clocks stand still until the test moves them, so a timed wait ends
 * only then. The directory stands for the mount point too.
 */
#pragma once

#include "fs/locks/locks.h"
#include "tests/unit/allocation.h"
#include "tests/unit/await.h"

#include <errno.h>
#include <fcntl.h>

enum rig_scheme { INODE_KEYS, PATH_KEYS, NO_IDENTITY, RIG_SCHEMES };
enum notice_kind { NAME_EXPIRED, NAME_DETACHED, ATTRIBUTES_DROPPED, PAGES_DROPPED, NOTICE_KINDS };

struct rig {
	int backing_fd; /* the root's, which closes it */
	struct backing_root root;
	struct filesystem_config config;
	struct policy policy; /* a local one, which a test may change */
	atomic_mount_phase phase;
	struct tree tree;
	struct pool pool;
	struct cache cache;

	struct {
		atomic_int count; /* of calls that have begun */
		atomic_int result;
		atomic_bool stuck;
	} notices[NOTICE_KINDS];
	atomic_bool is_unmounted;
	atomic_int stats_through_mount;
	atomic_int replacements; /* that the tree has discovered */

	atomic_llong awake_ms, suspended_ms;
	atomic_llong awaited_ms;    /* the deadline of the latest timed wait, as a value of `awake_ms` */
	atomic_int waiting_in_tree; /* threads that wait for a rename or a pin */
};

extern struct rig rig;

void rig_start(enum rig_scheme scheme);
/* Closes and forgets what the rig has handed out, and fails the test if any node, memory or descriptor is left. */
void rig_stop(void);

int rig_setup(void **state);
int rig_teardown(void **state);
/* A test that runs with INODE_KEYS. */
#define RIG_TEST(test) cmocka_unit_test_setup_teardown(test, rig_setup, rig_teardown)

/* Paths run from the backing directory. These two change it behind the tree's back, as another host would. */
void rig_write(const char *path, const char *text);
void rig_move(const char *from, const char *to);

/* The rig keeps the reference to each of these nodes. The last two first make the name on the backing. */
struct node *rig_look_up(struct node *parent, const char *name);
struct node *rig_file(struct node *parent, const char *name);
struct node *rig_directory(struct node *parent, const char *name);

/* A finding from this instant, with no attributes. */
struct finding rig_finding(struct node *parent, const char *name);

/* Opens a file that was last changed long ago. */
struct handle *rig_open(struct node *node, int flags);
struct handle *rig_open_with(struct node *node, const struct stat *attributes, struct fuse_file_info *info);
void rig_close(struct handle *handle);

/* How often the kernel was told this. `name` is "" if the notice is about the node itself. */
int rig_told(enum notice_kind kind, const struct node *node, const char *name);
void rig_await_idle_pool(void);

/* A call on a thread of its own. */
struct background {
	void (*run)(void *context);
	void *context;
	pthread_t thread;
	atomic_bool ended;
};

void background_start(struct background *background, void (*run)(void *context), void *context);
void background_join(struct background *background);
