#include "fs/fuse/watchdog.h"

#include "fs/backing/descriptor.h"
#include "fs/watchdog/protocol.h"
#include "support/log.h"
#include "support/path.h"
#include "support/syscall.h"

#include <assert.h>
#include <fcntl.h>
#include <libgen.h>
#include <linux/close_range.h>
#include <spawn.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

/* It is installed, and built, beside the daemon. */
int watchdog_open_program(void)
{
	char daemon[PATH_MAX] = "";
	if (readlink("/proc/self/exe", daemon, sizeof daemon - 1) < 0)
		return -errno;
	char path[PATH_MAX];
	int r = path_join(dirname(daemon), WATCHDOG_PROGRAM, path);
	return r < 0 ? r : or_errno(open(path, O_PATH | O_CLOEXEC));
}

/* Stderr may be a pipe that the caller of mount(8) reads to its end. Returns 0 or an error number. */
static int pass_descriptors(posix_spawn_file_actions_t *actions, const struct watchdog_setup *setup, int lifeline,
			    int abort_file)
{
	bool has_list = setup->kill_list_fd >= 0;
	assert(setup->kill_list_fd != WATCHDOG_PROGRAM_FD);
	int error = posix_spawn_file_actions_adddup2(actions, lifeline, WATCHDOG_LIFELINE_FD);
	if (!error)
		error = posix_spawn_file_actions_adddup2(actions, abort_file, WATCHDOG_ABORT_FD);
	if (!error && setup->logs_to_syslog)
		error = posix_spawn_file_actions_addopen(actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
	if (!error)
		error = posix_spawn_file_actions_adddup2(actions, setup->program_fd, WATCHDOG_PROGRAM_FD);
	if (!error && has_list)
		error = posix_spawn_file_actions_adddup2(actions, setup->kill_list_fd, WATCHDOG_KILL_LIST_FD);
	return error ? error : posix_spawn_file_actions_addclosefrom_np(actions, WATCHDOG_KILL_LIST_FD + has_list);
}

static int spawn(struct watchdog *watchdog, int lifeline, int abort_file)
{
	const struct watchdog_setup *setup = &watchdog->setup;
	const char *words[] = { WATCHDOG_PROGRAM, setup->connection->mountpoint,
				setup->logs_to_syslog ? "syslog" : NULL, NULL };
	posix_spawn_file_actions_t actions;
	posix_spawnattr_t attributes;
	posix_spawn_file_actions_init(&actions);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
	int error = pass_descriptors(&actions, setup, lifeline, abort_file);
	if (!error)
		error = posix_spawn(&watchdog->pid, descriptor_path(WATCHDOG_PROGRAM_FD).text, &actions, &attributes,
				    (char **)words, environ);
	posix_spawnattr_destroy(&attributes);
	posix_spawn_file_actions_destroy(&actions);
	return -error;
}

static int spawn_with_lifeline(struct watchdog *watchdog, int abort_file)
{
	int ends[2];
	if (pipe2(ends, O_CLOEXEC) < 0)
		return -errno;
	int r = spawn(watchdog, ends[0], abort_file);
	close(ends[0]);
	if (r < 0)
		close(ends[1]);
	else
		watchdog->lifeline = ends[1];
	return r;
}

static int start_child(struct watchdog *watchdog)
{
	int abort_file = connection_open_abort_file(watchdog->setup.connection);
	if (abort_file < 0) {
		log_debug("if the daemon is killed, its mount may need umount -f: %s", strerror(-abort_file));
		abort_file = or_errno(open("/dev/null", O_WRONLY | O_CLOEXEC));
	}
	if (abort_file < 0)
		return abort_file;
	int r = spawn_with_lifeline(watchdog, abort_file);
	close(abort_file);
	return r;
}

static void await(sem_t *semaphore)
{
	while (sem_wait(semaphore) < 0)
		; /* only a signal can fail it */
}

/* The child is signalled when the thread that started it has ended. Any ordinary thread may never get that far:
 *
 *   kill -9   ends the other threads, and leaves this one as the last user of the descriptor table
 *   do_exit   exit_files closes a file of the backing, and waits for its FLUSH
 *   do_exit   exit_notify, which sends the signal, comes after that
 *
 * So a thread is kept for this alone, with an empty descriptor table of its own. */
static void *be_parent(void *context)
{
	struct watchdog *watchdog = context;
	int r = start_child(watchdog);
	if (r == 0 && syscall(SYS_close_range, 0, ~0U, CLOSE_RANGE_UNSHARE) < 0)
		r = -errno;
	watchdog->error = r;
	sem_post(&watchdog->spawned);
	if (watchdog->pid)
		await(&watchdog->dismissed);
	return NULL;
}

int watchdog_start(struct watchdog *watchdog, const struct watchdog_setup *setup)
{
	watchdog->setup = *setup;
	sem_init(&watchdog->spawned, 0, 0);
	sem_init(&watchdog->dismissed, 0, 0);
	int r = -pthread_create(&watchdog->parent, NULL, be_parent, watchdog);
	if (r == 0) {
		await(&watchdog->spawned);
		r = watchdog->error;
		if (!watchdog->pid)
			pthread_join(watchdog->parent, NULL);
	}
	return r;
}

void watchdog_announce_exit(struct watchdog *watchdog)
{
	if (watchdog->pid && write(watchdog->lifeline, "", 1) < 0)
		log_debug("the watchdog has ended already");
}

void watchdog_dismiss(struct watchdog *watchdog)
{
	if (watchdog->pid == 0)
		return;
	watchdog_announce_exit(watchdog);
	close(watchdog->lifeline);
	int status;
	if (TEMP_FAILURE_RETRY(waitpid(watchdog->pid, &status, 0)) > 0 && status != 0)
		log_warning("the watchdog failed, or was killed");
	sem_post(&watchdog->dismissed);
	pthread_join(watchdog->parent, NULL);
}
