#include "fs/fuse/stop.h"

#include "core/timing.h"
#include "fs/cache/dirty.h"
#include "fs/cache/gather.h"
#include "fs/cache/kernel.h"
#include "fs/cache/pages.h"
#include "fs/fuse/ending.h"
#include "fs/fuse/unmount.h"
#include "fs/locks/fence.h"
#include "fs/locks/token.h"
#include "fs/ops/operations.h"
#include "support/backing.h"
#include "support/log.h"
#include "support/path.h"
#include "support/syscall.h"
#include "support/task.h"

#include <string.h>
#include <unistd.h>

enum { LEAST_PATIENCE_MS = 5000, SPARE_MS = 500, CHANGES_POLL_US = 1000 };

struct stop {
	struct task task;
	struct mount *mount;
	atomic_ullong waits; /* for holders, which may take any time */
	atomic_bool released;
};

static void enter_phase(struct mount *mount, enum mount_phase phase)
{
	mount->filesystem.phase = phase;
	workers_expect_wait(&mount->workers);
	fence_wake(mount->filesystem.locks);
}

/* Returns once every change that an earlier phase allowed has ended. */
static void await_changes(struct filesystem *filesystem)
{
	while (filesystem->changes_in_hand > 0)
		usleep(CHANGES_POLL_US);
}

/* The locks go only once every change that passed the fence is on the backing:
 *
 *   write    passes the fence, and is slow
 *   stop     releases the lock, and the next holder writes
 *   write    lands on top
 */
static void publish(struct mount *mount)
{
	struct filesystem *filesystem = &mount->filesystem;
	await_changes(filesystem);
	gather_send(&filesystem->cache);
	tokens_publish(filesystem->locks);
	int r = pages_each(&filesystem->cache, pages_write_back);
	enter_phase(mount, MOUNT_RELEASING);
	await_changes(filesystem);
	r = first_error(r, dirty_publish_all(&filesystem->cache, NULL));
	if (r < 0)
		log_error("some data did not reach the backing before the unmount: %s", strerror(-r));
}

/* The workers run until the locks are closed: they serve the write-back, and send the replies to waiters. */
static void run_steps(struct task *task)
{
	struct stop *stop = CONTAINER_OF(task, struct stop, task);
	struct mount *mount = stop->mount;
	struct filesystem *filesystem = &mount->filesystem;
	enter_phase(mount, MOUNT_PUBLISHING);
	ending_settle_holders(mount, &stop->waits);
	publish(mount);
	stop->released = true;
	locks_close(filesystem->locks);
	kernel_drain(&filesystem->cache);
	filesystem->phase = MOUNT_ENDING;
	workers_end(&mount->workers);
	locks_finish_jobs(filesystem->locks);
	pool_stop(&filesystem->pool);
	open_release_all(filesystem);
	health_finish(filesystem->health);
	if (ending_may_unmount(mount))
		fuse_session_unmount(mount->session);
}

static uint64_t progress_of(const struct stop *stop)
{
	const struct filesystem *filesystem = &stop->mount->filesystem;
	return filesystem->write_backs + filesystem->cache.dirty.publishes + stop->waits + stop->released;
}

/* Releasing the locks may take a whole `timeout`. */
static bool await_steps(struct stop *stop)
{
	int64_t patience_ms = later(stop->mount->filesystem.config->session.timeout_ms, LEAST_PATIENCE_MS) + SPARE_MS;
	int64_t stalled_ms = 0;
	uint64_t progress = progress_of(stop);
	while (!task_await(&stop->task, SPARE_MS)) {
		uint64_t latest = progress_of(stop);
		stalled_ms = latest == progress ? stalled_ms + SPARE_MS : 0;
		progress = latest;
		if (stalled_ms >= patience_ms)
			return false;
	}
	return true;
}

static bool lies_on_backing(const struct filesystem_config *config)
{
	const char *top = config->backing->mount.mountpoint;
	return path_is_within(config->mountpoint, top) && strcmp(config->mountpoint, top) != 0;
}

static void give_up(struct mount *mount, bool released)
{
	const struct filesystem_config *config = mount->filesystem.config;
	log_error("the backing %s does not answer, so the mount ends without it; %s", config->backing_path,
		  released ? "its locks have been released" : "its locks pass on after one lease");
	if (!ending_may_unmount(mount))
		return;
	if (lies_on_backing(config)) {
		log_warning("%s stays mounted and dead, as the way to it leads through the backing",
			    config->mountpoint);
		return;
	}
	int r = unmount_detach(config->mountpoint);
	if (r < 0)
		log_error("cannot unmount %s: %s", config->mountpoint, strerror(-r));
}

/* Any step can hang with the backing, so they run on a thread of their own while this one keeps the time. */
bool mount_stop(struct mount *mount)
{
	static struct pool stopper; /* it outlives this call if a step hangs */
	mount->has_holders = true;
	struct stop *stop = calloc(1, sizeof *stop);
	if (!stop || pool_start(&stopper, "stop", 1) < 0) {
		free(stop);
		run_steps(&(struct stop){ .mount = mount }.task);
		return true;
	}
	stop->mount = mount;
	task_start(&stop->task, &stopper, run_steps);
	if (!await_steps(stop)) {
		give_up(mount, stop->released);
		return false;
	}
	task_detach(&stop->task);
	pool_stop(&stopper);
	return true;
}
