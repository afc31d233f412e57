#include "fs/locks/directories.h"

#include "core/container_of.h"
#include "fs/locks/internal.h"
#include "support/clock.h"
#include "support/log.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/sysmacros.h>

/* Reading /proc/locks holds up every lock call on the host for a moment. So most opens, which are brief, cause no look,
 * and a long walk or a directory that is kept open causes few. */
enum { LEAST_OPEN_MS = 50, TICK_MS = 50, REST_MS = 250, LOOK_AGAIN_MS = 2000, MOST_LOCKS_PER_LOOK = 64 };

struct listed_lock {
	int32_t pid;
	dev_t device;
	ino_t inode;
};

/* "1: FLOCK  ADVISORY  WRITE 4242 00:2f:5678 0 EOF". A waiter has "->" before its type, and a lease no ADVISORY. */
static bool parse_line(char *line, struct listed_lock *ret_lock)
{
	enum { KIND = 2, PID = 4, FILE_ID, WORDS };
	char *words[WORDS], *rest = NULL;
	for (size_t i = 0; i < WORDS; i++) {
		words[i] = strtok_r(i == 0 ? line : NULL, " ", &rest);
		if (!words[i])
			return false;
	}
	char *end = words[FILE_ID];
	unsigned long major = strtoul(end, &end, 16);
	unsigned long minor = *end == ':' ? strtoul(end + 1, &end, 16) : 0;
	if (*end != ':' || strcmp(words[KIND], "ADVISORY") != 0)
		return false;
	*ret_lock = (struct listed_lock){
		.pid = (int32_t)strtol(words[PID], NULL, 10),
		.device = makedev(major, minor),
		.inode = strtoull(end + 1, NULL, 10),
	};
	return true;
}

/* Needs the mutex. The kernel does not say through which open directory it was taken, so any that has none counted yet
 * stands for it. Returns NULL if it has been counted. */
static struct locked_handle *find_uncounted(struct locks *locks, const struct listed_lock *lock)
{
	struct locked_handle *each, *uncounted = NULL;
	LIST_FOREACH(each, &locks->directories.open, locks.directory.entry) {
		struct stat shown;
		node_recall(locks->tree, each->cached.handle.node, &shown);
		if (shown.st_ino != lock->inode)
			continue;
		if (each->locks.directory.is_counted && each->locks.directory.locker == lock->pid)
			return NULL;
		if (!each->locks.directory.is_counted)
			uncounted = each;
	}
	return uncounted;
}

static void count_lock(struct locks *locks, const struct listed_lock *lock)
{
	struct open_directories *all = &locks->directories;
	pthread_mutex_lock(&all->mutex);
	struct locked_handle *handle = find_uncounted(locks, lock);
	char *path = handle ? node_volume_path(locks->tree, handle->cached.handle.node) : NULL;
	if (handle) {
		handle->locks.directory.is_counted = true;
		handle->locks.directory.locker = lock->pid;
		all->locks_seen++;
	}
	if (path && warned_is_first(&all->warned, path))
		log_warning(
			"pid %d has locked the directory %s, and such a lock holds on this host alone; lock a file in "
			"it instead",
			lock->pid, path);
	pthread_mutex_unlock(&all->mutex);
	free(path);
}

/* Locks on this mount's files never show there, so each one with its device is on a directory. */
static void look(struct locks *locks)
{
	FILE *table = fopen("/proc/locks", "re");
	if (!table)
		return;
	char line[256];
	struct listed_lock lock;
	for (unsigned seen = 0; seen < MOST_LOCKS_PER_LOOK && fgets(line, sizeof line, table);) {
		if (!parse_line(line, &lock) || lock.device != locks->cache->kernel.device)
			continue;
		count_lock(locks, &lock);
		seen++;
	}
	(void)fclose(table); /* it was only read */
}

/* Needs the mutex. */
static bool is_look_due(struct open_directories *all, int64_t now_ms)
{
	struct locked_handle *each;
	LIST_FOREACH(each, &all->open, locks.directory.entry) {
		int64_t ripe_ms = each->cached.handle.opened_ms + LEAST_OPEN_MS;
		int64_t rest_ms = ripe_ms > all->looked_ms ? REST_MS : LOOK_AGAIN_MS;
		if (now_ms >= ripe_ms && now_ms - all->looked_ms >= rest_ms)
			return true;
	}
	return false;
}

static void tick(struct job *job);

/* Needs the mutex. */
static void schedule(struct locks *locks)
{
	struct open_directories *all = &locks->directories;
	all->job.run = tick;
	all->has_job = *locks->phase == MOUNT_SERVING && pool_add_later(locks->cache->setup.pool, &all->job, TICK_MS);
}

static void tick(struct job *job)
{
	struct locks *locks = CONTAINER_OF(job, struct locks, directories.job);
	struct open_directories *all = &locks->directories;
	int64_t now_ms = clock_now_ms();
	pthread_mutex_lock(&all->mutex);
	if (is_look_due(all, now_ms)) {
		all->looked_ms = now_ms;
		pthread_mutex_unlock(&all->mutex);
		look(locks);
		pthread_mutex_lock(&all->mutex);
	}
	all->has_job = false;
	if (!LIST_EMPTY(&all->open))
		schedule(locks);
	pthread_mutex_unlock(&all->mutex);
}

void directories_note_open(struct locks *locks, struct handle *handle)
{
	if (locks->config->session.local)
		return;
	struct open_directories *all = &locks->directories;
	pthread_mutex_lock(&all->mutex);
	LIST_INSERT_HEAD(&all->open, (struct locked_handle *)handle, locks.directory.entry);
	if (!all->has_job)
		schedule(locks);
	pthread_mutex_unlock(&all->mutex);
}

void directories_note_close(struct locks *locks, struct handle *handle)
{
	if (locks->config->session.local)
		return;
	pthread_mutex_lock(&locks->directories.mutex);
	LIST_REMOVE((struct locked_handle *)handle, locks.directory.entry);
	pthread_mutex_unlock(&locks->directories.mutex);
}
