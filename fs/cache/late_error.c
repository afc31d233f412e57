#include "fs/cache/late_error.h"

#include "core/timing.h"
#include "fs/cache/coherent.h"
#include "support/clock.h"
#include "support/syscall.h"

#include <assert.h>

/* Another thread may be the first to meet the error, and a program that never closes the file must be able to go on. */
enum { GAP_MS = 1000 };

static struct handle_late_error *late_of(struct handle *handle)
{
	return &cached_handle_of(handle)->late;
}

int64_t late_error_writer(int32_t process, uid_t uid)
{
	return process > 0 ? process : -1 - (int64_t)uid;
}

static bool is_whole_user(int64_t writer)
{
	return writer < 0;
}

/* This and the next three need the mutex. */
static void set_listed(struct cache *cache, struct handle *handle, bool listed)
{
	struct cached_handle *cached = cached_handle_of(handle);
	if (cached->late.listed == listed)
		return;
	if (listed) {
		LIST_INSERT_HEAD(&cache->late_errors.list, cached, late.entry);
		cache->late_errors.count++;
	} else {
		LIST_REMOVE(cached, late.entry);
		cache->late_errors.count--;
	}
	cached->late.listed = listed;
}

static bool is_writer(const struct handle_late_error *late, int64_t writer)
{
	for (size_t i = 0; i < KNOWN_WRITERS && i < late->writer_count; i++)
		if (late->writers[i] == writer)
			return true;
	return false;
}

/* Others who share the descriptor hear of the error without using it up. */
static bool is_anothers_gap(const struct handle_late_error *late, int64_t writer)
{
	return clock_awake_ms() < late->stops_changes_until_ms && late->gap_writer != writer;
}

static int take(struct cache *cache, struct handle *handle, int64_t writer)
{
	if (is_anothers_gap(late_of(handle), writer))
		return late_of(handle)->error;
	set_listed(cache, handle, false);
	late_of(handle)->stops_changes_until_ms = 0;
	return atomic_exchange(&late_of(handle)->error, 0);
}

/* A caller outside the daemon's pid namespace is thread 0, which is also what a new handle starts with. */
bool late_error_writer_changed(struct handle *handle, int32_t thread)
{
	return atomic_exchange(&late_of(handle)->last_thread, thread) != thread || thread == 0;
}

void late_error_note_writer(struct cache *cache, struct handle *handle, int64_t writer)
{
	struct handle_late_error *late = late_of(handle);
	pthread_mutex_lock(&cache->late_errors.mutex);
	if (!is_writer(late, writer))
		late->writers[late->writer_count++ % KNOWN_WRITERS] = writer;
	pthread_mutex_unlock(&cache->late_errors.mutex);
}

/* A token's release must know of it, whoever has reported it by then. */
static void count(struct cache *cache, struct handle *handle, int error)
{
	cache->late_errors.recorded++;
	if (is_coherent(handle->node))
		coherence_of(handle->node)->late_error = error;
}

void late_error_record(struct cache *cache, struct handle *handle, int error)
{
	assert(error < 0);
	count(cache, handle, error);
	pthread_mutex_lock(&cache->late_errors.mutex);
	late_of(handle)->error = error;
	set_listed(cache, handle, !late_of(handle)->closed);
	pthread_mutex_unlock(&cache->late_errors.mutex);
}

void late_error_record_gap(struct cache *cache, struct handle *handle, int error, int64_t writer)
{
	assert(error < 0);
	struct handle_late_error *late = late_of(handle);
	count(cache, handle, error);
	pthread_mutex_lock(&cache->late_errors.mutex);
	late->error = error;
	late->gap_writer = writer;
	late->stops_changes_until_ms = NEVER;
	set_listed(cache, handle, !late->closed);
	pthread_mutex_unlock(&cache->late_errors.mutex);
}

int late_error_check_change(struct cache *cache, int64_t writer)
{
	int r = 0;
	int64_t now_ms = clock_awake_ms();
	pthread_mutex_lock(&cache->late_errors.mutex);
	struct cached_handle *cached;
	LIST_FOREACH(cached, &cache->late_errors.list, late.entry) {
		struct handle_late_error *late = &cached->late;
		if (now_ms >= late->stops_changes_until_ms || late->gap_writer != writer)
			continue;
		late->stops_changes_until_ms = earlier(late->stops_changes_until_ms, now_ms + GAP_MS);
		r = first_error(r, late->error);
	}
	pthread_mutex_unlock(&cache->late_errors.mutex);
	return r;
}

void late_error_close(struct cache *cache, struct handle *handle)
{
	pthread_mutex_lock(&cache->late_errors.mutex);
	late_of(handle)->closed = true;
	set_listed(cache, handle, false);
	pthread_mutex_unlock(&cache->late_errors.mutex);
}

bool late_error_any(struct cache *cache)
{
	return cache->late_errors.count > 0;
}

int late_error_peek(struct handle *handle)
{
	return late_of(handle)->error;
}

int late_error_take_for_fsync(struct cache *cache, struct handle *handle, int64_t writer)
{
	pthread_mutex_lock(&cache->late_errors.mutex);
	int r = take(cache, handle, writer);
	pthread_mutex_unlock(&cache->late_errors.mutex);
	return r;
}

int late_error_take_for_close(struct cache *cache, struct handle *handle, int32_t process)
{
	if (process == 0)
		return late_error_peek(handle);
	struct handle_late_error *late = late_of(handle);
	pthread_mutex_lock(&cache->late_errors.mutex);
	bool has_forgotten_writers = late->writer_count > KNOWN_WRITERS;
	int r = has_forgotten_writers || is_writer(late, process) ? take(cache, handle, process) : 0;
	pthread_mutex_unlock(&cache->late_errors.mutex);
	return r;
}

int late_error_take_for_unlock(struct cache *cache, uint64_t handle_id, int64_t writer)
{
	int r = 0;
	pthread_mutex_lock(&cache->late_errors.mutex);
	for (struct cached_handle *cached = LIST_FIRST(&cache->late_errors.list), *next; cached; cached = next) {
		next = LIST_NEXT(cached, late.entry);
		if (cached->handle.id != handle_id && !is_writer(&cached->late, writer))
			continue;
		r = first_error(r, cached->late.error);
		if (!is_whole_user(writer) && !is_anothers_gap(&cached->late, writer))
			set_listed(cache, &cached->handle, false);
	}
	pthread_mutex_unlock(&cache->late_errors.mutex);
	return r;
}
