#include "fs/fuse/session.h"

#include "fs/backing/credentials.h"
#include "fs/backing/descriptor.h"
#include "fs/backing/intent.h"
#include "fs/cache/acl.h"
#include "fs/cache/dentries.h"
#include "fs/fuse/ending.h"
#include "fs/fuse/init.h"
#include "fs/fuse/stop.h"
#include "fs/fuse/translate.h"
#include "fs/locks/census.h"
#include "fs/locks/fence.h"
#include "fs/ops/operations.h"
#include "fs/watchdog/protocol.h"
#include "support/backing.h"
#include "support/log.h"
#include "support/syscall.h"

#include <fcntl.h>
#include <linux/fuse.h>
#include <stdio.h>
#include <unistd.h>

enum { MOST_POOL_THREADS = 256, EXIT_GAVE_UP = 32 /* as mount(8) has it for a failure */ };

/* While mounting, what libfuse says is the cause of a failure. */
static _Thread_local char *mount_error;

__attribute__((format(printf, 2, 0))) static void on_libfuse_message(enum fuse_log_level level, const char *format,
								     va_list arguments)
{
	char line[ERROR_BYTES];
	vsnprintf(line, sizeof line, format, arguments);
	line[strcspn(line, "\n")] = '\0';
	if (mount_error)
		memcpy(mount_error, line, sizeof line);
	else
		log_at(level <= FUSE_LOG_WARNING ? LEVEL_WARNING : LEVEL_DEBUG, "%s", line);
}

static struct fuse_session *create_session(struct filesystem *filesystem)
{
	struct fuse_lowlevel_ops operations = { .init = init_negotiate };
	attribute_operations(&operations);
	data_operations(&operations);
	locking_operations(&operations);
	lookup_operations(&operations);
	namespace_operations(&operations);
	open_operations(&operations);
	readdir_operations(&operations);
	reconfigure_operations(&operations);
	rename_operations(&operations);
	xattr_operations(&operations);
	/* The kernel shares its cache of names between users, so it must check their way through it. */
	const char *words[] = { "latchfs", "-o", filesystem->config->kernel_options, "-odefault_permissions" };
	struct fuse_args arguments = FUSE_ARGS_INIT(filesystem->config->allow_other ? 4 : 3, (char **)words);
	struct fuse_session *session = fuse_session_new(&arguments, &operations, sizeof operations, filesystem);
	fuse_opt_free_args(&arguments);
	return session;
}

/* The others may have been queued before the thread that they name did anything else. */
static bool is_awaited_by_its_thread(uint32_t opcode)
{
	switch (opcode) {
	case FUSE_READ:
	case FUSE_WRITE:
	case FUSE_RELEASE:
	case FUSE_RELEASEDIR:
	case FUSE_FORGET:
	case FUSE_BATCH_FORGET:
	case FUSE_INTERRUPT:
		return false;
	default:
		return true;
	}
}

static bool may_lock_its_directory(uint32_t opcode)
{
	switch (opcode) {
	case FUSE_LOOKUP:
	case FUSE_READDIR:
	case FUSE_READDIRPLUS:
	case FUSE_CREATE:
	case FUSE_MKNOD:
	case FUSE_MKDIR:
	case FUSE_SYMLINK:
	case FUSE_LINK:
	case FUSE_UNLINK:
	case FUSE_RMDIR:
	case FUSE_RENAME:
	case FUSE_RENAME2:
		return true;
	default:
		return false;
	}
}

static void serve_in_directory(struct mount *mount, const struct fuse_buf *request, fuse_ino_t directory)
{
	struct directory_request note;
	dentries_begin_request(&mount->filesystem.cache, &note, directory);
	fuse_session_process_buf(mount->session, request);
	dentries_end_request(&mount->filesystem.cache, &note);
}

static void serve(void *context, const struct fuse_buf *request)
{
	struct mount *mount = context;
	const struct fuse_in_header *header = request->mem;
	if (!given_device_screen(mount, request))
		return;
	translate_request(request);
	if (is_awaited_by_its_thread(header->opcode))
		dentries_settle(&mount->filesystem.cache, (pid_t)header->pid);
	if (header->opcode == FUSE_INIT)
		init_serve(mount, request);
	else if (may_lock_its_directory(header->opcode))
		serve_in_directory(mount, request, header->nodeid);
	else
		fuse_session_process_buf(mount->session, request);
	retries_sweep(&mount->filesystem, false);
	prune_if_needed(mount);
}

static void expect_wait(void *context)
{
	struct mount *mount = context;
	workers_expect_wait(&mount->workers);
}

static uint64_t hash_file(void *context, struct node *node)
{
	struct mount *mount = context;
	return locks_hash_file(mount->filesystem.locks, node);
}

static void note_changed_file(void *context, struct node *node)
{
	struct mount *mount = context;
	locks_note_changed_file(mount->filesystem.locks, node);
}

static int check_fence(void *context, struct handle *handle, const struct fence_caller *writer)
{
	struct mount *mount = context;
	return fence_check_gathered(mount->filesystem.locks, handle, writer);
}

static bool is_detached(void *context)
{
	struct mount *mount = context;
	return !connection_is_attached(&mount->connection);
}

static int connect_to_kernel(struct mount *mount)
{
	struct filesystem *filesystem = &mount->filesystem;
	cache_start(&filesystem->cache);
	mount->session = create_session(filesystem);
	const char *given = filesystem->config->given_device;
	if (!mount->session || fuse_session_mount(mount->session, given ? given : filesystem->config->mountpoint) < 0)
		return -EIO;
	filesystem->cache.kernel.session = mount->session;
	struct workers_setup workers = {
		.session = mount->session,
		.phase = &filesystem->phase,
		.requests_are_slow = filesystem->policy.is_remote,
		.serve = serve,
		.context = mount,
	};
	workers_init(&mount->workers, &workers);
	int r = connection_open(&mount->connection, mount->session, filesystem->config->mountpoint);
	filesystem->cache.kernel.device = mount->connection.device;
	return r < 0 ? r : init_prepare(mount);
}

static int attach(struct mount *mount, char error[ERROR_BYTES])
{
	int r = mount->filesystem.config->given_device ? given_device_prepare(mount, error) : 0;
	if (r < 0)
		return r;
	char cause[ERROR_BYTES] = "fusermount3 refused";
	mount_error = cause;
	fuse_set_log_func(on_libfuse_message);
	r = connect_to_kernel(mount);
	mount_error = NULL;
	if (r < 0)
		return explain(error, r, "cannot mount on %.100s: %.120s", mount->filesystem.config->mountpoint, cause);
	r = mount->filesystem.config->nosymfollow ? connection_forbid_symlinks(&mount->connection) : 0;
	if (r < 0)
		return explain(error, r, "nosymfollow needs root, and Linux 5.14 or later: %s", strerror(-r));
	return 0;
}

static int start_watchdog(struct mount *mount, int program, char error[ERROR_BYTES])
{
	struct watchdog_setup setup = {
		.program_fd = program,
		.connection = &mount->connection,
		.kill_list_fd = census_kill_list_fd(mount->filesystem.locks),
		.logs_to_syslog = mount->filesystem.config->logs_to_syslog,
	};
	int r = program < 0 ? program : watchdog_start(&mount->watchdog, &setup);
	if (r == 0)
		return 0;
	explain(error, r, "cannot start " WATCHDOG_PROGRAM ", which belongs in the same directory as latchfs: %s",
		strerror(-r));
	if (mount->filesystem.config->onlost == ONLOST_KILL)
		return r;
	log_warning("%s; if the daemon is killed, its mount may need umount -f", error);
	return 0;
}

static int check_kernel(void)
{
	int fd = descriptor_open(NULL, AT_FDCWD, "/", O_PATH | O_CLOEXEC, 0);
	if (fd < 0)
		return fd;
	int r = or_errno(access(descriptor_path(fd).text, F_OK));
	close(fd);
	return r;
}

static void init_layers(struct mount *mount, const struct filesystem_config *config)
{
	struct filesystem *filesystem = &mount->filesystem;
	filesystem->config = config;
	filesystem->policy = policy_for(config->backing, config->keys == KEYS_INODE);
	filesystem->retries.mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	detours_init(&filesystem->detours);
	struct cache_setup cache = {
		.config = config,
		.policy = &filesystem->policy,
		.phase = &filesystem->phase,
		.tree = &filesystem->tree,
		.pool = &filesystem->pool,
		.expect_wait = expect_wait,
		.hash_file = hash_file,
		.changed = note_changed_file,
		.check_fence = check_fence,
		.context = mount,
	};
	cache_init(&filesystem->cache, &cache);
}

static int start_layers(struct filesystem *filesystem, char error[ERROR_BYTES])
{
	int r = check_kernel();
	if (r < 0)
		return explain(error, r, "latchfs needs Linux 5.13 or later, and /proc: %s", strerror(-r));
	r = credentials_init(filesystem->config->allow_other);
	if (r < 0)
		return explain(error, r, "allow_other needs the right to change groups: %s", strerror(-r));
	if (filesystem->config->backing->family == BACKING_NFS)
		attributes_add_file_handles();
	intent_init();
	struct tree_setup tree = {
		.config = filesystem->config,
		.policy = &filesystem->policy,
		.pool = &filesystem->pool,
		.follows_renames = filesystem->config->keys == KEYS_INODE && geteuid() == 0,
		.node_bytes = sizeof(struct locked_node),
		.handle_bytes = sizeof(struct locked_handle),
		.discovered = cache_on_discovery,
		.expire_name = cache_on_moved_name,
		.kernel_knows_acl = acl_is_as_shown,
		.context = &filesystem->cache,
	};
	r = tree_init(&filesystem->tree, &tree);
	if (r < 0)
		return explain(error, r, "cannot read the backing directory: %s", strerror(-r));
	r = pool_start(&filesystem->pool, "pool", MOST_POOL_THREADS);
	if (r == 0)
		r = health_start(&filesystem->cache, &filesystem->health);
	if (r < 0)
		return explain(error, r, "cannot start a thread: %s", strerror(-r));
	struct locks_setup locks = {
		.cache = &filesystem->cache,
		.health = filesystem->health,
		.is_detached = is_detached,
		.context = mount_of(filesystem),
	};
	return locks_start(&locks, &filesystem->locks, error);
}

/* No request is in progress, and the locks, if any, are closed. */
static void free_mount(struct mount *mount)
{
	struct filesystem *filesystem = &mount->filesystem;
	pool_stop(&filesystem->pool);
	if (filesystem->health) {
		health_stop(filesystem->health);
		health_free(filesystem->health);
	}
	if (filesystem->locks)
		locks_free(filesystem->locks);
	if (mount->session)
		fuse_session_destroy(mount->session);
	connection_close(&mount->connection);
	watchdog_dismiss(&mount->watchdog);
	detours_free(&filesystem->detours);
	cache_free(&filesystem->cache);
	tree_free(&filesystem->tree);
	free(mount);
}

int filesystem_mount(const struct filesystem_config *config, struct filesystem **ret_filesystem,
		     char error[ERROR_BYTES])
{
	struct mount *mount = calloc(1, sizeof *mount);
	if (!mount)
		return explain(error, -ENOMEM, "cannot mount: %s", strerror(ENOMEM));
	struct filesystem *filesystem = &mount->filesystem;
	init_layers(mount, config);
	int r = start_layers(filesystem, error);
	if (r < 0) {
		free_mount(mount);
		return r;
	}
	int watchdog_program = watchdog_open_program();
	r = attach(mount, error);
	if (r == 0)
		r = start_watchdog(mount, watchdog_program, error);
	if (watchdog_program >= 0)
		close(watchdog_program);
	if (r < 0) {
		filesystem->phase = MOUNT_ENDING;
		locks_close(filesystem->locks);
		locks_finish_jobs(filesystem->locks);
		if (mount->session)
			fuse_session_unmount(mount->session);
		free_mount(mount);
		return r;
	}
	*ret_filesystem = filesystem;
	return 0;
}

int filesystem_serve(struct filesystem *filesystem, void (*ready)(void *context), void *context)
{
	struct mount *mount = mount_of(filesystem);
	int r = workers_start(&mount->workers);
	if (r < 0)
		return r;
	if (!workers_await_mount(&mount->workers))
		return workers_await_stop(&mount->workers);
	r = filesystem->config->given_device ? given_device_probe(mount) : 0;
	if (r < 0)
		workers_want_stop(&mount->workers, r);
	else
		ready(context);
	return workers_await_stop(&mount->workers);
}

void filesystem_stop(struct filesystem *filesystem)
{
	struct mount *mount = mount_of(filesystem);
	ending_serve_holders(mount);
	workers_want_stop(&mount->workers, 0);
}

void filesystem_free(struct filesystem *filesystem)
{
	struct mount *mount = mount_of(filesystem);
	if (!mount_stop(mount)) {
		watchdog_announce_exit(&mount->watchdog);
		log_flush();
		_exit(EXIT_GAVE_UP);
	}
	free_mount(mount);
}
