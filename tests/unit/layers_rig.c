#include "tests/unit/layers_rig.h"

#include "fs/cache/dirty.h"
#include "fs/cache/pages.h"
#include "fs/tree/kept.h"
#include "fs/tree/resolve.h"
#include "support/backing.h"

#include <dirent.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>

enum {
	MOST_NODES = 2048,
	MOST_NOTICES = 8192,
	POOL_THREADS = 8,
	TEST_TIMEOUT_S = 60,
	START_MS = 1000000,
	MILLISECOND_NS = 1000000,
	SECOND_NS = 1000000000,
};

struct rig rig;

static struct {
	char directory[PATH_MAX];
	struct node *nodes[MOST_NODES];
	size_t node_count;
	long live_allocations;
	int descriptors;
} own;

/* The clocks. */

int __real_clock_gettime(clockid_t clock, struct timespec *ret_now);
int __wrap_clock_gettime(clockid_t clock, struct timespec *ret_now);
int __real_pthread_cond_clockwait(pthread_cond_t *condition, pthread_mutex_t *mutex, clockid_t clock,
				  const struct timespec *deadline);
int __wrap_pthread_cond_clockwait(pthread_cond_t *condition, pthread_mutex_t *mutex, clockid_t clock,
				  const struct timespec *deadline);
int __real_pthread_cond_wait(pthread_cond_t *condition, pthread_mutex_t *mutex);
int __wrap_pthread_cond_wait(pthread_cond_t *condition, pthread_mutex_t *mutex);

int __wrap_clock_gettime(clockid_t clock, struct timespec *ret_now)
{
	if (clock != CLOCK_MONOTONIC && clock != CLOCK_BOOTTIME)
		return __real_clock_gettime(clock, ret_now);
	int64_t now_ms = rig.awake_ms + (clock == CLOCK_BOOTTIME ? rig.suspended_ms : 0);
	*ret_now = (struct timespec){ now_ms / 1000, now_ms % 1000 * MILLISECOND_NS };
	return 0;
}

/* Until the deadline it wakes each millisecond for nothing, as any such wait may. */
int __wrap_pthread_cond_clockwait(pthread_cond_t *condition, pthread_mutex_t *mutex, clockid_t clock,
				  const struct timespec *deadline)
{
	if (clock != CLOCK_MONOTONIC)
		abort();
	int64_t deadline_ms = deadline->tv_sec * 1000 + deadline->tv_nsec / MILLISECOND_NS;
	rig.awaited_ms = deadline_ms;
	if (rig.awake_ms >= deadline_ms)
		return ETIMEDOUT;
	struct timespec soon;
	if (__real_clock_gettime(clock, &soon) < 0)
		abort();
	soon.tv_nsec += MILLISECOND_NS;
	soon.tv_sec += soon.tv_nsec / SECOND_NS;
	soon.tv_nsec %= SECOND_NS;
	int error = __real_pthread_cond_clockwait(condition, mutex, clock, &soon);
	return error == ETIMEDOUT ? 0 : error;
}

int __wrap_pthread_cond_wait(pthread_cond_t *condition, pthread_mutex_t *mutex)
{
	bool is_in_tree = condition == &rig.tree.renames.changed;
	rig.waiting_in_tree += is_in_tree;
	int error = __real_pthread_cond_wait(condition, mutex);
	rig.waiting_in_tree -= is_in_tree;
	return error;
}

/* The kernel. */

static struct {
	pthread_mutex_t mutex; /* guards the rest */
	size_t count;
	struct notice {
		enum notice_kind kind;
		fuse_ino_t id;
		char name[16];
	} list[MOST_NOTICES];
} told = { .mutex = PTHREAD_MUTEX_INITIALIZER };

static int notify(enum notice_kind kind, fuse_ino_t id, const char *name, size_t length)
{
	struct notice notice = { .kind = kind, .id = id };
	pthread_mutex_lock(&told.mutex);
	if (told.count == MOST_NOTICES || length >= sizeof notice.name)
		abort();
	memcpy(notice.name, name, length);
	told.list[told.count++] = notice;
	pthread_mutex_unlock(&told.mutex);

	int result = rig.notices[kind].result;
	rig.notices[kind].count++;
	while (rig.notices[kind].stuck)
		usleep(AWAIT_POLL_US);
	return result;
}

/* poll(2) skips a negative descriptor, and reports one that is not open. */
int fuse_session_fd(struct fuse_session *session)
{
	return rig.is_unmounted ? INT32_MAX : -1;
}

int fuse_lowlevel_notify_inval_inode(struct fuse_session *session, fuse_ino_t id, off_t offset, off_t length)
{
	return notify(offset < 0 ? ATTRIBUTES_DROPPED : PAGES_DROPPED, id, "", 0);
}

int fuse_lowlevel_notify_inval_entry(struct fuse_session *session, fuse_ino_t parent, const char *name, size_t length)
{
	return notify(NAME_DETACHED, parent, name, length);
}

#if FUSE_VERSION < FUSE_MAKE_VERSION(3, 16)
int fuse_lowlevel_notify_expire_entry(struct fuse_session *session, fuse_ino_t parent, const char *name, size_t length,
				      enum fuse_expire_flags flags)
{
	return notify(flags == FUSE_LL_EXPIRE_ONLY ? NAME_EXPIRED : NAME_DETACHED, parent, name, length);
}
#else
int fuse_lowlevel_notify_expire_entry(struct fuse_session *session, fuse_ino_t parent, const char *name, size_t length)
{
	return notify(NAME_EXPIRED, parent, name, length);
}
#endif

int rig_told(enum notice_kind kind, const struct node *node, const char *name)
{
	int count = 0;
	pthread_mutex_lock(&told.mutex);
	for (const struct notice *notice = told.list; notice < told.list + told.count; notice++)
		if (notice->kind == kind && notice->id == node_id(&rig.tree, node) && strcmp(notice->name, name) == 0)
			count++;
	pthread_mutex_unlock(&told.mutex);
	return count;
}

/* The backing. */

void rig_write(const char *path, const char *text)
{
	int fd = openat(rig.backing_fd, path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
	assert_true(fd >= 0);
	assert_int_equal(write(fd, text, strlen(text)), strlen(text));
	assert_int_equal(close(fd), 0);
}

void rig_move(const char *from, const char *to)
{
	assert_int_equal(renameat(rig.backing_fd, from, rig.backing_fd, to), 0);
}

struct finding rig_finding(struct node *parent, const char *name)
{
	return (struct finding){
		.parent = parent,
		.name = name,
		.generation = rig.cache.generation,
		.bindings = rig.tree.bindings,
		.trust = trust_begin(&rig.tree),
	};
}

struct node *rig_look_up(struct node *parent, const char *name)
{
	AUTO_BACKING_FD(directory);
	assert_int_equal(resolve_node(&rig.tree, NULL, parent, &directory, NULL), 0);
	struct finding finding = rig_finding(parent, name);
	assert_int_equal(policy_look_up(&rig.policy, directory.fd, name, &finding.attributes), 0);
	struct node *node;
	bool known;
	assert_int_equal(node_link(&rig.tree, &finding, &node, &known), 0);
	assert_true(own.node_count < MOST_NODES);
	own.nodes[own.node_count++] = node;
	return node;
}

struct node *rig_file(struct node *parent, const char *name)
{
	AUTO_BACKING_FD(directory);
	assert_int_equal(resolve_node(&rig.tree, NULL, parent, &directory, NULL), 0);
	assert_int_equal(mknodat(directory.fd, name, S_IFREG | 0600, 0), 0);
	return rig_look_up(parent, name);
}

struct node *rig_directory(struct node *parent, const char *name)
{
	AUTO_BACKING_FD(directory);
	assert_int_equal(resolve_node(&rig.tree, NULL, parent, &directory, NULL), 0);
	assert_int_equal(mkdirat(directory.fd, name, 0700), 0);
	return rig_look_up(parent, name);
}

struct handle *rig_open_with(struct node *node, const struct stat *attributes, struct fuse_file_info *info)
{
	struct handle *handle;
	assert_int_equal(handle_reserve(&rig.tree, 0, &handle), 0);
	handle->flags = policy_open_flags(&rig.policy, info->flags);
	handle->fd = resolve_open(&rig.tree, NULL, node, handle->flags, NULL);
	assert_true(handle->fd >= 0);
	dirty_open(handle);
	handle_attach(&rig.tree, handle, node);
	pages_open(&rig.cache, handle, attributes, info);
	return handle;
}

struct handle *rig_open(struct node *node, int flags)
{
	return rig_open_with(node, &(struct stat){ .st_ctim.tv_sec = 1 }, &(struct fuse_file_info){ .flags = flags });
}

void rig_close(struct handle *handle)
{
	(void)dirty_publish(&rig.cache, handle); /* as at RELEASE, an error has nowhere to go */
	pages_close(&rig.cache, handle, true);
	handle_unref(&rig.tree, handle);
}

/* Starting and stopping. */

static int count_descriptors(void)
{
	DIR *list = opendir("/proc/self/fd");
	assert_non_null(list);
	int count = 0;
	while (readdir(list))
		count++;
	closedir(list);
	return count;
}

static void on_discovery(void *cache, struct node *node, enum tree_discovery what)
{
	rig.replacements += what == DISCOVERED_REPLACEMENT;
	cache_on_discovery(cache, node, what);
}

static void on_expect_wait(void *context)
{
	rig.stats_through_mount++;
}

static uint64_t hash_file(void *context, struct node *node)
{
	return node->identity.inode;
}

static void on_changed(void *context, struct node *node)
{
}

/* The daemon follows no symbolic link on the way to its mount point. */
static int make_directory(void)
{
	char pattern[] = "/tmp/latchfs-unit-XXXXXX";
	assert_non_null(mkdtemp(pattern));
	assert_non_null(realpath(pattern, own.directory));
	int fd = open(own.directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	assert_true(fd >= 0);
	return fd;
}

void rig_start(enum rig_scheme scheme)
{
	alarm(TEST_TIMEOUT_S);
	allocations_succeed();
	own.live_allocations = allocations.live;
	own.descriptors = count_descriptors();
	own.node_count = 0;
	told.count = 0;

	rig = (struct rig){
		.backing_fd = make_directory(),
		.config = {
			.root = &rig.root,
			.backing_path = own.directory,
			.mountpoint = own.directory,
			.volume = "v",
			.subdirectory = "",
			.attr_timeout_ms = 1000,
			.keys = scheme == INODE_KEYS ? KEYS_INODE : KEYS_PATH,
		},
		.policy = policy_for(&(struct backing){ .family = BACKING_LOCAL }, scheme != NO_IDENTITY),
		.awake_ms = START_MS,
	};
	struct root_directory *directory;
	assert_int_equal(root_directory_new(rig.backing_fd, own.directory, &directory), 0);
	backing_root_init(&rig.root, directory);
	struct tree_setup tree_setup = {
		.config = &rig.config,
		.policy = &rig.policy,
		.pool = &rig.pool,
		.node_bytes = sizeof(struct locked_node),
		.handle_bytes = sizeof(struct locked_handle),
		.discovered = on_discovery,
		.context = &rig.cache,
	};
	assert_int_equal(tree_init(&rig.tree, &tree_setup), 0);
	rig.config.marker_device = rig.tree.root->identity.device;
	assert_int_equal(pool_start(&rig.pool, "pool", POOL_THREADS), 0);
	struct cache_setup cache_setup = {
		.config = &rig.config,
		.policy = &rig.policy,
		.phase = &rig.phase,
		.tree = &rig.tree,
		.pool = &rig.pool,
		.expect_wait = on_expect_wait,
		.hash_file = hash_file,
		.changed = on_changed,
	};
	cache_init(&rig.cache, &cache_setup);
	rig.cache.kernel.can_expire = true;
	rig.cache.kernel.device = rig.tree.root->identity.device;
}

static int remove_one(const char *path, const struct stat *attributes, int type, struct FTW *place)
{
	return remove(path);
}

void rig_stop(void)
{
	allocations_succeed();
	for (int kind = 0; kind < NOTICE_KINDS; kind++)
		rig.notices[kind].stuck = false;
	pool_stop(&rig.pool);
	while (!LIST_EMPTY(&rig.tree.handles.all)) {
		struct handle *handle = LIST_FIRST(&rig.tree.handles.all);
		assert_int_equal(handle->references, 1);
		rig_close(handle);
	}
	cache_free(&rig.cache);
	kept_free(&rig.tree);
	while (own.node_count > 0)
		node_unref(&rig.tree, own.nodes[--own.node_count]);
	bool only_root_is_left = LIST_FIRST(&rig.tree.all) == rig.tree.root;
	tree_free(&rig.tree);
	backing_root_let_go(&rig.root);
	assert_int_equal(nftw(own.directory, remove_one, 8, FTW_DEPTH | FTW_PHYS), 0);

	assert_true(only_root_is_left);
	assert_int_equal(rig.cache.kernel.calls, 0);
	assert_int_equal(allocations.live, own.live_allocations);
	assert_int_equal(count_descriptors(), own.descriptors);
}

int rig_setup(void **state)
{
	rig_start(INODE_KEYS);
	return 0;
}

int rig_teardown(void **state)
{
	rig_stop();
	return 0;
}

/* Threads. */

static bool is_pool_idle(void)
{
	pthread_mutex_lock(&rig.pool.mutex);
	bool idle = rig.pool.busy == 0 && STAILQ_EMPTY(&rig.pool.jobs);
	pthread_mutex_unlock(&rig.pool.mutex);
	return idle;
}

void rig_await_idle_pool(void)
{
	AWAIT(is_pool_idle());
}

static void *run_background(void *context)
{
	struct background *background = context;
	background->run(background->context);
	background->ended = true;
	return NULL;
}

void background_start(struct background *background, void (*run)(void *context), void *context)
{
	*background = (struct background){ .run = run, .context = context };
	assert_int_equal(pthread_create(&background->thread, NULL, run_background, background), 0);
}

void background_join(struct background *background)
{
	AWAIT(background->ended);
	assert_int_equal(pthread_join(background->thread, NULL), 0);
}
