#include "fs/locks/census.h"

#include "core/container_of.h"
#include "fs/cache/open_files.h"
#include "fs/locks/holders.h"
#include "fs/locks/kill_list.h"
#include "support/log.h"

#include <assert.h>
#include <errno.h>
#include <string.h>
#include <unistd.h>

enum {
	RECOUNT_DELAY_US = 10 * 1000, /* so that many releases share one count */
	DOUBT_POLL_US = 50 * 1000,
};

int census_start(struct locks *locks)
{
	if (locks->config->onlost != ONLOST_KILL)
		return 0;
	int fd = kill_list_create();
	if (fd < 0)
		return fd;
	int r = kill_list_map(fd, &locks->kill_list);
	if (r < 0)
		close(fd);
	else
		locks->kill_list_fd = fd;
	return r;
}

void census_free(struct locks *locks)
{
	if (!locks->kill_list)
		return;
	kill_list_unmap(locks->kill_list);
	close(locks->kill_list_fd);
}

int census_kill_list_fd(const struct locks *locks)
{
	return locks->kill_list ? locks->kill_list_fd : -1;
}

static void warn_if_unseen(struct process_id process)
{
	static atomic_bool has_warned;
	if (process.pid == 0 && !atomic_exchange(&has_warned, true))
		log_warning("onlost=kill cannot kill a holder outside latchfs's pid namespace; it is only fenced");
}

int census_note_grant(struct locks *locks, const struct lock_call *call)
{
	if (!locks->kill_list)
		return 0;
	int r = 0;
	pthread_mutex_lock(&locks->mutex);
	struct holder *holder = holder_find(locks, call->handle);
	assert(holder);
	holder->counted_in = locks->counts;
	for (struct locker *locker = LIST_FIRST(&holder->lockers); locker && r == 0;
	     locker = LIST_NEXT(locker, holder_entry)) {
		warn_if_unseen(locker->process);
		r = kill_list_put(locks->kill_list, &locker->kill_list_place, locker->process);
	}
	pthread_mutex_unlock(&locks->mutex);
	return r;
}

static void count_lock(void *context, const struct held_lock *held)
{
	struct locks *locks = context;
	pthread_mutex_lock(&locks->mutex);
	struct holder *holder = holder_find(locks, held->handle);
	if (holder)
		holder->counted_in = locks->counts;
	pthread_mutex_unlock(&locks->mutex);
}

/* Returns the count's number. A holder whose `counted_in` is lower had no lock, and has been granted none since. */
static uint64_t count_holders(struct locks *locks)
{
	pthread_mutex_lock(&locks->mutex);
	uint64_t count = ++locks->counts;
	pthread_mutex_unlock(&locks->mutex);
	lock_client_each_held(locks->client, count_lock, locks);
	return count;
}

/* Needs the mutex. */
static void tally(struct locks *locks, struct holder *holder, uint64_t count, struct census *census)
{
	bool is_lost = handle_locks_of(holder->handle)->lost;
	if (!is_lost && holder->counted_in < count) {
		struct locker *locker;
		LIST_FOREACH(locker, &holder->lockers, holder_entry)
			if (locker->kill_list_place)
				kill_list_remove(locks->kill_list, &locker->kill_list_place);
		return;
	}
	if (is_lost)
		census->lost++;
	else
		census->holders++;
	if (!LIST_EMPTY(&holder->lockers))
		census->pid = LIST_FIRST(&holder->lockers)->process.pid;
}

struct census census_take(struct locks *locks)
{
	uint64_t count = count_holders(locks);
	struct census census = { 0 };
	pthread_mutex_lock(&locks->mutex);
	for (struct holder *holder = locks->holders; holder; holder = holder->hh.next)
		tally(locks, holder, count, &census);
	pthread_mutex_unlock(&locks->mutex);
	return census;
}

static void recount(struct job *job)
{
	struct locks *locks = CONTAINER_OF(job, struct locks, recount_job);
	usleep(RECOUNT_DELAY_US);
	locks->recount_queued = false;
	(void)census_take(locks);
}

void census_note_release(struct locks *locks)
{
	if (!locks->kill_list || atomic_exchange(&locks->recount_queued, true))
		return;
	locks->recount_job.run = recount;
	pool_add(locks->cache->setup.pool, &locks->recount_job);
}

struct holder_facts {
	struct process_list processes;
	uint64_t *inodes; /* as the kernel knows them */
	size_t inode_count;
};

/* Needs the mutex. */
static int gather(struct locks *locks, uint64_t count, struct holder_facts *facts)
{
	facts->inodes = calloc(HASH_COUNT(locks->holders) + 1, sizeof *facts->inodes);
	int r = facts->inodes ? 0 : -ENOMEM;
	for (struct holder *holder = locks->holders; holder && r == 0; holder = holder->hh.next) {
		if (holder->counted_in < count)
			continue;
		struct stat shown;
		node_recall(locks->tree, holder->handle->node, &shown);
		facts->inodes[facts->inode_count++] = shown.st_ino;
		r = holder_list_processes(holder, &facts->processes);
	}
	return r;
}

static bool is_locked_file(void *context, const struct open_file *file)
{
	const struct holder_facts *facts = context;
	for (size_t i = 0; i < facts->inode_count; i++)
		if (facts->inodes[i] == file->inode)
			return true;
	return false;
}

/* A process that the daemon may not inspect does not count, or a user's daemon could never end. */
static bool may_be_open(dev_t device, struct holder_facts *facts)
{
	int r = open_files_search(device, is_locked_file, facts);
	return r != 0 && r != -EACCES;
}

bool census_has_survivor(struct locks *locks, dev_t device)
{
	uint64_t count = count_holders(locks);
	struct holder_facts facts = { 0 };
	pthread_mutex_lock(&locks->mutex);
	bool may_survive = gather(locks, count, &facts) < 0;
	pthread_mutex_unlock(&locks->mutex);

	for (size_t i = 0; i < facts.processes.count && !may_survive; i++)
		may_survive = process_may_be_running(facts.processes.processes[i]);
	may_survive = may_survive || may_be_open(device, &facts);
	free(facts.processes.processes);
	free(facts.inodes);
	return may_survive;
}

void census_kill(struct locks *locks, const char *reason)
{
	assert(locks->kill_list);
	(void)census_take(locks);
	int killed = kill_list_kill(locks->kill_list);
	if (killed < 0)
		log_error("cannot kill every holder of a lock: %s", strerror(-killed));
	else if (killed > 0)
		log_warning("killed %d processes that had locks, as %s (onlost=kill)", killed, reason);
}

static bool is_in_doubt(struct locks *locks)
{
	return *locks->phase < MOUNT_RELEASING && !lock_client_is_safe(locks->client);
}

/* The fence cannot hold back what a detached mount's holders write by name, and a host that is cut off learns of its
 * loss too late. So they die before the lease runs out. */
static void watch_doubt(struct job *job)
{
	struct locks *locks = CONTAINER_OF(job, struct locks, doubt_job);
	do {
		for (; is_in_doubt(locks); usleep(DOUBT_POLL_US))
			if (census_take(locks).holders > 0 && locks->is_detached(locks->context))
				census_kill(locks, "their mount is detached and in doubt");
		locks->doubt_watched = false;
	} while (is_in_doubt(locks) && !atomic_exchange(&locks->doubt_watched, true));
}

void census_note_doubt(struct locks *locks)
{
	if (!locks->kill_list || atomic_exchange(&locks->doubt_watched, true))
		return;
	locks->doubt_job.run = watch_doubt;
	pool_add(&locks->kill_pool, &locks->doubt_job);
}
