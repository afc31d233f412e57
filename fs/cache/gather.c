#include "fs/cache/gather.h"

#include "core/container_of.h"
#include "core/timing.h"
#include "fs/backing/credentials.h"
#include "fs/cache/late_error.h"
#include "fs/cache/misplaced.h"
#include "support/clock.h"
#include "support/log.h"

#include <assert.h>
#include <errno.h>
#include <string.h>
#include <unistd.h>

enum { RUN_BYTES = 1024 * 1024, LARGEST_SMALL_WRITE = 128 * 1024 };

/* Threads that write side by side would wait for each other's runs, and do better with none. */
enum { RIVALRY_PAUSE_MS = 50 };

bool gather_suits(struct cache *cache, const struct small_write *write)
{
	if (!cache->setup.policy->gathers_writes || cache->setup.config->write_delay_ms == 0)
		return false;
	bool is_small = write->size > 0 && write->size <= LARGEST_SMALL_WRITE;
	bool may_lose_set_id = write->handle->node->privileged;
	return is_small && !may_lose_set_id && late_error_peek(write->handle) == 0;
}

/* Sending. */

/* Returns 0 or -errno. */
static int write_run(const struct policy *policy, const struct gathered_run *run, const char *data, off_t *ret_offset)
{
	*ret_offset = run->offset;
	int r = run->is_append ? policy->size(policy, run->handle->fd, ret_offset) : 0;
	if (r < 0)
		return r;
	for (size_t done = 0; done < run->size;) {
		ssize_t count = pwrite(run->handle->fd, data + done, run->size - done, *ret_offset + (off_t)done);
		if (count <= 0)
			return count < 0 ? -errno : -EIO;
		done += count;
	}
	return 0;
}

static void report_failure(struct cache *cache, const struct gathered_run *run, int error)
{
	late_error_record_gap(cache, run->handle, error, run->process);
	char *path = node_volume_path(cache->setup.tree, run->handle->node);
	log_error("writes to %s have not reached the backing: %s", path ? path : "a file", strerror(-error));
	free(path);
}

static void deliver(struct cache *cache, const struct gathered_run *run, const char *data)
{
	off_t landed = run->offset;
	int r = cache->setup.check_fence(cache->setup.context, run->handle, run->writer);
	if (r == 0)
		r = caller_assume_writer(run->uid, run->gid);
	if (r == 0) {
		r = write_run(cache->setup.policy, run, data, &landed);
		caller_resume();
	}
	if (r < 0)
		report_failure(cache, run, r);
	if (r < 0 || landed != run->offset)
		misplaced_after_send(cache, run->handle->node);
}

/* Needs the mutex, and lets go of it meanwhile. */
static void send_run(struct cache *cache)
{
	struct cache_gather *gather = &cache->gather;
	struct gathered_run run = gather->run;
	gather->is_sending = true;
	pthread_mutex_unlock(&gather->mutex);

	deliver(cache, &run, gather->data);
	free(run.writer);

	pthread_mutex_lock(&gather->mutex);
	gather->run = (struct gathered_run){ 0 };
	gather->has_run = gather->is_sending = false;
	gather->overdue_ms = 0;
	gather->runs_ended++;
	pthread_cond_broadcast(&gather->sent);
	pthread_mutex_unlock(&gather->mutex);
	handle_unref(cache->setup.tree, run.handle);
	pthread_mutex_lock(&gather->mutex);
}

/* Needs the mutex, and lets go of it meanwhile. */
static void finish_run(struct cache *cache)
{
	struct cache_gather *gather = &cache->gather;
	if (gather->has_run && !gather->is_sending) {
		send_run(cache);
		return;
	}
	uint64_t runs_ended = gather->runs_ended;
	while (gather->has_run && gather->runs_ended == runs_ended)
		pthread_cond_wait(&gather->sent, &gather->mutex);
}

void gather_send(struct cache *cache)
{
	if (!cache->gather.has_run)
		return;
	pthread_mutex_lock(&cache->gather.mutex);
	finish_run(cache);
	pthread_mutex_unlock(&cache->gather.mutex);
}

/* Needs the mutex. With path keys, each link of a file has a node of its own. */
static bool is_for_file(const struct cache_gather *gather, const struct node *node)
{
	if (!gather->has_run || !node)
		return false;
	const struct file_identity *written = &gather->run.handle->node->identity;
	return written->inode == node->identity.inode && written->device == node->identity.device;
}

void gather_send_file(struct cache *cache, const struct node *node)
{
	struct cache_gather *gather = &cache->gather;
	if (!gather->has_run)
		return;
	pthread_mutex_lock(&gather->mutex);
	if (is_for_file(gather, node))
		finish_run(cache);
	pthread_mutex_unlock(&gather->mutex);
}

static void run_errand(struct job *job)
{
	struct cache *cache = CONTAINER_OF(job, struct cache, gather.errand);
	pthread_mutex_lock(&cache->gather.mutex);
	cache->gather.has_errand = false;
	finish_run(cache);
	pthread_mutex_unlock(&cache->gather.mutex);
}

/* Needs the mutex, and lets go of it meanwhile. Another thread sends it, as that call may hang. */
static void await_strangers_run(struct cache *cache)
{
	struct cache_gather *gather = &cache->gather;
	if (!gather->is_sending && !gather->has_errand) {
		gather->has_errand = true;
		gather->errand.run = run_errand;
		pool_add(cache->setup.pool, &gather->errand);
	}
	if (gather->overdue_ms == 0)
		gather->overdue_ms = clock_awake_ms() + cache->setup.config->session.timeout_ms;
	uint64_t runs_ended = gather->runs_ended;
	while (gather->runs_ended == runs_ended && clock_awake_ms() < gather->overdue_ms) {
		struct timespec overdue =
			clock_deadline(CLOCK_MONOTONIC, later(gather->overdue_ms - clock_awake_ms(), 0));
		pthread_cond_clockwait(&gather->sent, &gather->mutex, CLOCK_MONOTONIC, &overdue);
	}
}

void gather_send_before_change(struct cache *cache, int64_t process, pid_t thread, const struct node *node)
{
	struct cache_gather *gather = &cache->gather;
	pthread_mutex_lock(&gather->mutex);
	if (gather->has_run && gather->run.thread != thread)
		gather->paused_until_ms = clock_awake_ms() + RIVALRY_PAUSE_MS;
	if (gather->has_run && gather->run.process != process && !is_for_file(gather, node))
		await_strangers_run(cache);
	else
		finish_run(cache);
	pthread_mutex_unlock(&gather->mutex);
}

bool gather_has_run(struct cache *cache)
{
	return cache->gather.has_run;
}

struct node *gather_file(struct cache *cache)
{
	struct cache_gather *gather = &cache->gather;
	if (!gather->has_run)
		return NULL;
	pthread_mutex_lock(&gather->mutex);
	struct node *node = gather->has_run ? gather->run.handle->node : NULL;
	if (node)
		node_ref(cache->setup.tree, node);
	pthread_mutex_unlock(&gather->mutex);
	return node;
}

/* The timer. It may have been set for an earlier run. */

static void on_timer(struct job *job)
{
	struct cache *cache = CONTAINER_OF(job, struct cache, gather.timer);
	struct cache_gather *gather = &cache->gather;
	pthread_mutex_lock(&gather->mutex);
	int64_t left_ms = gather->run.due_ms - clock_awake_ms();
	bool is_early = gather->has_run && left_ms > 0;
	gather->has_timer = is_early && pool_add_later(cache->setup.pool, job, left_ms);
	if (!gather->has_timer)
		finish_run(cache);
	pthread_mutex_unlock(&gather->mutex);
}

/* Needs the mutex. Returns false if the mount is stopping. */
static bool set_timer(struct cache *cache)
{
	struct cache_gather *gather = &cache->gather;
	if (gather->has_timer)
		return true;
	gather->timer.run = on_timer;
	gather->has_timer = pool_add_later(cache->setup.pool, &gather->timer, cache->setup.config->write_delay_ms);
	return gather->has_timer;
}

/* Gathering. The static functions need the mutex. */

static void add_bytes(struct cache_gather *gather, const struct small_write *write)
{
	assert(gather->run.size + write->size <= RUN_BYTES);
	memcpy(gather->data + gather->run.size, write->data, write->size);
	gather->run.size += write->size;
}

static bool continues_run(const struct cache_gather *gather, const struct small_write *write)
{
	const struct gathered_run *run = &gather->run;
	if (!gather->has_run || gather->is_sending || run->size + write->size > RUN_BYTES)
		return false;
	bool is_same_writer = run->thread == write->thread && run->uid == write->uid && run->gid == write->gid;
	bool follows = write->offset - run->offset == (off_t)run->size;
	return is_same_writer && run->handle == write->handle && run->is_append == write->is_append && follows;
}

bool gather_extend(struct cache *cache, const struct small_write *write)
{
	struct cache_gather *gather = &cache->gather;
	pthread_mutex_lock(&gather->mutex);
	bool continues = continues_run(gather, write);
	if (continues)
		add_bytes(gather, write);
	pthread_mutex_unlock(&gather->mutex);
	return continues;
}

static bool may_begin(struct cache *cache)
{
	struct cache_gather *gather = &cache->gather;
	if (gather->has_run || clock_awake_ms() < gather->paused_until_ms)
		return false;
	if (!gather->data)
		gather->data = malloc(RUN_BYTES);
	return gather->data && set_timer(cache);
}

bool gather_begin(struct cache *cache, const struct small_write *write, struct fence_caller *writer)
{
	struct cache_gather *gather = &cache->gather;
	pthread_mutex_lock(&gather->mutex);
	bool begins = may_begin(cache);
	if (begins) {
		handle_ref(write->handle);
		gather->run = (struct gathered_run){
			.handle = write->handle,
			.writer = writer,
			.process = write->process,
			.thread = write->thread,
			.uid = write->uid,
			.gid = write->gid,
			.is_append = write->is_append,
			.offset = write->offset,
			.due_ms = clock_awake_ms() + cache->setup.config->write_delay_ms,
		};
		add_bytes(gather, write);
		gather->has_run = true;
	}
	pthread_mutex_unlock(&gather->mutex);
	if (!begins)
		free(writer);
	return begins;
}

void gather_free(struct cache *cache)
{
	assert(!cache->gather.has_run);
	free(cache->gather.data);
}
