#include "fs/backing/credentials.h"
#include "fs/fuse/init.h"
#include "fs/locks/fence.h"
#include "fs/ops/filesystem.h"
#include "fs/ops/operations.h"
#include "fs/tree/resolve.h"
#include "support/log.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

/* While mounting, what libfuse says is the cause of a failure. */
static _Thread_local char *mount_error;

__attribute__((format(printf, 2, 0))) static void on_libfuse_message(enum fuse_log_level level, const char *format,
								     va_list arguments)
{
	char line[TRANSPORT_ERROR_BYTES];
	vsnprintf(line, sizeof line, format, arguments);
	line[strcspn(line, "\n")] = '\0';
	if (mount_error)
		memcpy(mount_error, line, sizeof line);
	else
		log_at(level <= FUSE_LOG_WARNING ? LEVEL_WARNING : LEVEL_DEBUG, "%s", line);
}

static struct fuse_session *create_session(struct filesystem *filesystem)
{
	struct fuse_lowlevel_ops operations = {
		.init = handshake_init,
		.getlk = locks_getlk,
		.setlk = locks_setlk,
		.flock = locks_flock,
	};
	lookup_operations(&operations);
	naming_operations(&operations);
	open_operations(&operations);
	data_operations(&operations);
	listing_operations(&operations);
	attribute_operations(&operations);
	xattr_operations(&operations);
	/* The kernel shares its cache of names between users, so it must check their way through it. */
	const char *words[] = { "latchfs", "-o", filesystem->config->kernel_options, "-odefault_permissions" };
	struct fuse_args arguments = FUSE_ARGS_INIT(filesystem->config->allow_other ? 4 : 3, (char **)words);
	struct fuse_session *session = fuse_session_new(&arguments, &operations, sizeof operations, filesystem);
	fuse_opt_free_args(&arguments);
	return session;
}

static int attach(struct filesystem *filesystem, char error[TRANSPORT_ERROR_BYTES])
{
	const char *mountpoint = filesystem->config->mountpoint;
	char cause[TRANSPORT_ERROR_BYTES] = "fusermount3 refused";
	mount_error = cause;
	fuse_set_log_func(on_libfuse_message);
	filesystem->session = create_session(filesystem);
	int r = filesystem->session && fuse_session_mount(filesystem->session, mountpoint) == 0 ? 0 : -EIO;
	if (r == 0)
		r = handshake_prepare(filesystem);
	mount_error = NULL;
	if (r < 0)
		snprintf(error, TRANSPORT_ERROR_BYTES, "cannot mount on %.100s: %.120s", mountpoint, cause);
	return r;
}

static int check_kernel(const struct filesystem_config *config)
{
	int fd = reach_open_at(NULL, config->backing_fd, ".", O_PATH | O_CLOEXEC, 0);
	if (fd >= 0)
		close(fd);
	return fd < 0 ? fd : or_errno(access(descriptor_path(config->backing_fd).text, F_OK));
}

static int prepare(struct filesystem *filesystem, char error[TRANSPORT_ERROR_BYTES])
{
	const char *failure = "latchfs needs Linux 5.13 or later, and /proc";
	filesystem->recipe = recipe_for(filesystem->config);
	filesystem->retries.mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	coherence_init(filesystem);
	handles_init(filesystem);
	promises_init(filesystem);
	workers_init(filesystem);
	int r = check_kernel(filesystem->config);
	if (r == 0) {
		failure = "allow_other needs the right to change groups";
		r = callers_init(filesystem);
	}
	if (r == 0) {
		failure = "cannot read the backing directory";
		r = nodes_init(filesystem);
	}
	if (r < 0)
		snprintf(error, TRANSPORT_ERROR_BYTES, "%s: %s", failure, strerror(-r));
	return r;
}

int filesystem_mount(const struct filesystem_config *config, struct filesystem **ret_filesystem,
		     char error[TRANSPORT_ERROR_BYTES])
{
	struct filesystem *filesystem = calloc(1, sizeof *filesystem);
	if (!filesystem) {
		snprintf(error, TRANSPORT_ERROR_BYTES, "%s", strerror(ENOMEM));
		return -ENOMEM;
	}
	filesystem->config = config;
	int r = prepare(filesystem, error);
	if (r == 0)
		r = locks_start(filesystem, error);
	if (r < 0) {
		nodes_free(filesystem);
		free(filesystem);
		return r;
	}
	r = attach(filesystem, error);
	if (r < 0)
		filesystem_free(filesystem);
	else
		*ret_filesystem = filesystem;
	return r;
}

int filesystem_serve(struct filesystem *filesystem, void (*ready)(void *context), void *context)
{
	int r = undertaker_start(&filesystem->undertaker, filesystem->config->mountpoint);
	if (r < 0)
		log_debug("if the daemon is killed, its mount may need umount -f: %s", strerror(-r));
	r = workers_start(filesystem);
	if (r < 0)
		return r;
	if (workers_await_mount(filesystem))
		ready(context);
	return workers_await_stop(filesystem);
}

void filesystem_stop(struct filesystem *filesystem)
{
	workers_want_stop(filesystem, 0);
}

/* The workers run until the locks are closed: they serve the write-back, and send the replies to waiters. */
void filesystem_free(struct filesystem *filesystem)
{
	fence_stop_waiting(filesystem);
	int r = coherence_publish_everything(filesystem);
	if (r < 0 && r != -ENODEV)
		log_error("some data did not reach the backing before the unmount: %s", strerror(-r));
	filesystem->coherence.stopped = true;
	locks_close(filesystem);
	coherence_stop(filesystem);
	workers_end(filesystem);
	open_release_all(filesystem);
	locks_free(filesystem);
	if (filesystem->session) {
		fuse_session_unmount(filesystem->session);
		fuse_session_destroy(filesystem->session);
	}
	undertaker_dismiss(&filesystem->undertaker);
	promises_free(filesystem);
	nodes_free(filesystem);
	free(filesystem);
}
