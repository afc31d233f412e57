#include "fs/health/health.h"

#include "core/container_of.h"
#include "fs/health/probe.h"
#include "fs/health/reattach.h"
#include "support/clock.h"
#include "support/log.h"
#include "support/marker.h"
#include "support/syscall.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum { HEALTHY_PERIOD_MS = 5000, UNHEALTHY_PERIOD_MS = 1000 };

/* The monitor's thread keeps the time, and the prober's makes the calls that may hang. */
struct health {
	struct cache *cache; /* constant, down to `probe_job` */
	int wake_fd, mount_table_fd;
	pthread_t monitor;
	struct pool prober;
	struct job probe_job;
	struct reattachment reattachment; /* the prober's own */

	pthread_mutex_t mutex; /* guards the rest; no other lock is taken under it */
	pthread_cond_t changed;
	health_listener *listener;
	void *context;
	bool probing, stopping;
	uint64_t begun;		     /* the number of the latest check */
	struct health_report probed; /* by the last probe that has ended */
	struct health_report latest;
};

static void carry_marker_trouble(const struct health_report *before, struct health_report *found)
{
	if (found->state == HEALTH_OK)
		return;
	bool has_looked = found->state == MARKER_GONE || found->state == MARKER_CHANGED;
	found->marker_fault = has_looked ? found->state : before->marker_fault;
	found->is_displaced |= before->is_displaced;
}

static void run_probe(struct job *job)
{
	struct health *health = CONTAINER_OF(job, struct health, probe_job);
	const struct cache_setup *setup = &health->cache->setup;
	struct health_report found = probe_backing(setup->config, setup->policy);
	if (found.state == BACKING_FAILED && reattach_try(&health->reattachment, found.error)) {
		health->cache->suspicions++; /* what the kernel has cached may never have reached the backing */
		found = probe_backing(setup->config, setup->policy);
	}
	if (found.state == HEALTH_OK)
		reattach_note_health(&health->reattachment, found.marker_inode);
	found.marker_inode = health->reattachment.marker_inode;

	pthread_mutex_lock(&health->mutex);
	carry_marker_trouble(&health->probed, &found);
	health->probed = found;
	health->probing = false;
	pthread_cond_broadcast(&health->changed);
	pthread_mutex_unlock(&health->mutex);
}

static void log_change(const struct health *health, enum health_state before, const struct health_report *now)
{
	const struct filesystem_config *config = health->cache->setup.config;
	const char *root = config->marker->root;
	switch (now->state) {
	case HEALTH_OK:
		if (before == MARKER_GONE || before == MARKER_CHANGED)
			log_info("the marker %s/" MARKER_NAME " is back", root);
		else
			log_info("the backing %s answers again", config->backing_path);
		break;
	case BACKING_HUNG:
		log_warning("the backing %s has not answered for %d s", config->backing_path,
			    HEALTH_PATIENCE_MS / 1000);
		break;
	case BACKING_FAILED:
		log_error("the backing %s has failed: %s; %s", config->backing_path, strerror(-now->error),
			  reattach_advice(config));
		break;
	case MARKER_GONE:
	case MARKER_CHANGED:
		log_error("the marker %s/" MARKER_NAME " %s, so no other host can mount volume %s; "
			  "`latchctl init --restore` puts it back",
			  root, now->state == MARKER_GONE ? "is gone" : "has been replaced", config->volume);
		break;
	}
}

static void log_displacement(const struct health *health)
{
	const struct filesystem_config *config = health->cache->setup.config;
	log_error("the marker %s/" MARKER_NAME " is now another volume's, whose hosts share no locks with volume %s, "
		  "so this mount gives up its locks and refuses new ones; mount it again to join that volume, or "
		  "unmount that volume everywhere, remove its marker and run `latchctl init --restore`",
		  config->marker->root, config->volume);
}

/* Until the period is over, a check is wanted, or something is mounted or unmounted. An error only brings it forward.
 */
static void await_turn(struct health *health, enum health_state state)
{
	struct pollfd events[] = {
		{ .fd = health->wake_fd, .events = POLLIN },
		{ .fd = health->mount_table_fd, .events = POLLPRI },
	};
	poll(events, 2, state == HEALTH_OK ? HEALTHY_PERIOD_MS : UNHEALTHY_PERIOD_MS);
	eventfd_t wakes;
	eventfd_read(health->wake_fd, &wakes);
}

static void wake(struct health *health)
{
	eventfd_write(health->wake_fd, 1); /* it fails only if wakes are waiting already */
}

/* Needs the mutex. While an earlier probe hangs there is no second one, and what it finds in the end is too old to
 * report. */
static struct health_report run_check(struct health *health)
{
	uint64_t check = ++health->begun;
	if (!health->probing) {
		health->probing = true;
		pthread_mutex_unlock(&health->mutex);
		pool_add(&health->prober, &health->probe_job);
		pthread_mutex_lock(&health->mutex);
		struct timespec deadline = clock_deadline(CLOCK_MONOTONIC, HEALTH_PATIENCE_MS);
		while (health->probing && !health->stopping &&
		       pthread_cond_clockwait(&health->changed, &health->mutex, CLOCK_MONOTONIC, &deadline) == 0)
			;
	}
	struct health_report report = health->probed;
	report.check = check;
	if (health->probing) {
		report.state = BACKING_HUNG;
		report.error = 0;
	}
	return report;
}

/* Returns false once it is stopping. */
static bool check_and_report(struct health *health, enum health_state *state)
{
	pthread_mutex_lock(&health->mutex);
	struct health_report report = health->stopping ? health->latest : run_check(health);
	bool is_running = !health->stopping;
	bool is_newly_displaced = report.is_displaced && !health->latest.is_displaced;
	if (is_running)
		health->latest = report;
	health_listener *listener = health->listener;
	void *context = health->context;
	pthread_cond_broadcast(&health->changed);
	pthread_mutex_unlock(&health->mutex);
	if (!is_running)
		return false;

	bool is_explained = is_newly_displaced && report.state == MARKER_CHANGED;
	if (is_newly_displaced)
		log_displacement(health);
	if (report.state != *state && !is_explained)
		log_change(health, *state, &report);
	*state = report.state;
	if (listener)
		listener(context, &report);
	return true;
}

static void *monitor(void *context)
{
	struct health *health = context;
	enum health_state state = HEALTH_OK;
	pthread_setname_np(pthread_self(), "health");
	do
		await_turn(health, state);
	while (check_and_report(health, &state));
	return NULL;
}

static int start_threads(struct health *health)
{
	health->wake_fd = or_errno(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
	if (health->wake_fd < 0)
		return health->wake_fd;
	health->mount_table_fd = or_errno(open("/proc/self/mountinfo", O_RDONLY | O_CLOEXEC));
	if (health->mount_table_fd < 0)
		return health->mount_table_fd;
	int r = pool_start(&health->prober, "probe", 1);
	return r < 0 ? r : -pthread_create(&health->monitor, NULL, monitor, health);
}

int health_start(struct cache *cache, struct health **ret_health)
{
	struct health *health = malloc(sizeof *health);
	if (!health)
		return -ENOMEM;
	const struct filesystem_config *config = cache->setup.config;
	*health = (struct health){
		.cache = cache,
		.mount_table_fd = -1,
		.probe_job.run = run_probe,
		.reattachment = { .config = config,
				  .policy = cache->setup.policy,
				  .marker_inode = config->marker->inode },
		.mutex = PTHREAD_MUTEX_INITIALIZER,
		.changed = PTHREAD_COND_INITIALIZER,
		.probed.marker_inode = config->marker->inode,
		.latest.marker_inode = config->marker->inode,
	};
	int r = start_threads(health);
	if (r < 0) {
		health->stopping = true;
		health_free(health);
		return r;
	}
	*ret_health = health;
	return 0;
}

void health_listen(struct health *health, health_listener *listener, void *context)
{
	pthread_mutex_lock(&health->mutex);
	assert(!health->listener);
	health->listener = listener;
	health->context = context;
	pthread_mutex_unlock(&health->mutex);
}

void health_stop(struct health *health)
{
	pthread_mutex_lock(&health->mutex);
	bool was_running = !health->stopping;
	health->stopping = true;
	pthread_cond_broadcast(&health->changed);
	pthread_mutex_unlock(&health->mutex);
	wake(health);
	if (was_running)
		pthread_join(health->monitor, NULL);
}

void health_finish(struct health *health)
{
	assert(health->stopping);
	pool_stop(&health->prober);
}

void health_free(struct health *health)
{
	health_finish(health);
	if (health->wake_fd >= 0)
		close(health->wake_fd);
	if (health->mount_table_fd >= 0)
		close(health->mount_table_fd);
	free(health);
}

/* Needs the mutex. */
static uint64_t want_check(struct health *health)
{
	wake(health);
	return health->begun + 1;
}

uint64_t health_request_check(struct health *health)
{
	pthread_mutex_lock(&health->mutex);
	uint64_t check = want_check(health);
	pthread_mutex_unlock(&health->mutex);
	return check;
}

void health_suspect(struct health *health)
{
	pthread_mutex_lock(&health->mutex);
	if (health->latest.state == HEALTH_OK)
		want_check(health);
	pthread_mutex_unlock(&health->mutex);
}

/* The wait is short: a check in progress ends or is called hung, and if it hangs the next one is called so at once. */
struct health_report health_check(struct health *health)
{
	pthread_mutex_lock(&health->mutex);
	uint64_t check = want_check(health);
	while (health->latest.check < check && !health->stopping)
		pthread_cond_wait(&health->changed, &health->mutex);
	struct health_report report = health->latest;
	pthread_mutex_unlock(&health->mutex);
	return report;
}
