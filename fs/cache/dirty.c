#include "fs/cache/dirty.h"

#include "fs/cache/gather.h"
#include "fs/cache/late_error.h"
#include "support/syscall.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

/* Needs the mutex. */
static void set_listed(struct cache_dirty *dirty, struct cached_handle *cached, bool listed)
{
	if (cached->writes.listed == listed)
		return;
	if (listed) {
		LIST_INSERT_HEAD(&dirty->list, cached, writes.entry);
		dirty->count++;
	} else {
		LIST_REMOVE(cached, writes.entry);
		dirty->count--;
	}
	cached->writes.listed = listed;
}

void dirty_open(struct handle *handle)
{
	cached_handle_of(handle)->writes.publishing = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}

void dirty_note_write(struct cache *cache, struct handle *handle)
{
	if (!policy_writes_late(cache->setup.policy))
		return;
	struct cached_handle *cached = cached_handle_of(handle);
	cached->writes.done++;
	if (cached->writes.listed)
		return;
	pthread_mutex_lock(&cache->dirty.mutex);
	set_listed(&cache->dirty, cached, true);
	pthread_mutex_unlock(&cache->dirty.mutex);
}

bool dirty_any(struct cache *cache)
{
	return cache->dirty.count > 0;
}

/* A writer takes no mutex while its handle is listed, so the order matters:
 *
 *   write     raises `done`, then reads `listed`
 *   publish   clears `listed`, then reads `done`
 *
 * One of the two sees the other, and lists the handle again. The count of dirty handles never dips meanwhile, as a
 * lock call reads it without the mutex. */
static void unlist_if_clean(struct cache_dirty *dirty, struct cached_handle *cached)
{
	pthread_mutex_lock(&dirty->mutex);
	dirty->count++;
	set_listed(dirty, cached, false);
	set_listed(dirty, cached, cached->writes.done != cached->writes.published);
	dirty->count--;
	pthread_mutex_unlock(&dirty->mutex);
}

/* A handle stays listed until its publish has ended, so whoever needs it too waits here. */
int dirty_publish(struct cache *cache, struct handle *handle)
{
	const struct policy *policy = cache->setup.policy;
	struct handle_writes *writes = &cached_handle_of(handle)->writes;
	pthread_mutex_lock(&writes->publishing);
	uint64_t done = writes->done;
	bool is_published = done == writes->published;
	if (!is_published)
		gather_send_file(cache, handle->node);
	int r = is_published || !policy->publish ? 0 : policy->publish(handle->fd);
	if (r < 0)
		late_error_record(cache, handle, r);
	/* Another lock's release may have sent the write's notice before its data had left. */
	if (!is_published)
		cache->setup.changed(cache->setup.context, handle->node);
	writes->published = done;
	cache->dirty.publishes++;
	unlist_if_clean(&cache->dirty, cached_handle_of(handle));
	pthread_mutex_unlock(&writes->publishing);
	return r;
}

static int sync_descriptor(int fd, bool data_only)
{
	return or_errno(data_only ? fdatasync(fd) : fsync(fd));
}

/* Where it would hide writes, no publish may run beside it:
 *
 *   fsync     takes sshfs's list of writes in flight, and waits for them
 *   publish   finds the list empty, and the lock or the token goes
 *   writes    land after the next holder has read
 *
 * It publishes first, so that a slow fsync holds up releases only if the file is written meanwhile. */
int dirty_sync(struct cache *cache, struct handle *handle, bool data_only)
{
	if (!cache->setup.policy->fsync_hides_writes)
		return sync_descriptor(handle->fd, data_only);
	struct handle_writes *writes = &cached_handle_of(handle)->writes;
	(void)dirty_publish(cache, handle); /* the handle keeps a failure */
	pthread_mutex_lock(&writes->publishing);
	int r = sync_descriptor(handle->fd, data_only);
	if (r < 0 && (handle->flags & O_ACCMODE) != O_RDONLY)
		late_error_record(cache, handle, r); /* it may be a write's, which a token's release must hear of */
	pthread_mutex_unlock(&writes->publishing);
	return r;
}

int dirty_publish_and_report(struct cache *cache, struct handle *handle)
{
	bool was_written = cached_handle_of(handle)->writes.done > 0;
	int r = was_written ? dirty_publish(cache, handle) : 0;
	return first_error(r, late_error_peek(handle));
}

int dirty_each(struct cache *cache, struct node *node, int (*act)(void *context, struct handle *handle), void *context)
{
	struct cache_dirty *dirty = &cache->dirty;
	if (!dirty_any(cache))
		return 0;
	pthread_mutex_lock(&dirty->mutex);
	struct handle **handles = calloc(dirty->count + 1, sizeof *handles);
	if (!handles) {
		pthread_mutex_unlock(&dirty->mutex);
		return -ENOMEM;
	}
	size_t count = 0;
	struct cached_handle *cached;
	LIST_FOREACH(cached, &dirty->list, writes.entry) {
		if (node && cached->handle.node != node)
			continue;
		handle_ref(&cached->handle);
		handles[count++] = &cached->handle;
	}
	pthread_mutex_unlock(&dirty->mutex);

	int result = 0;
	for (size_t i = 0; i < count; i++) {
		result = first_error(result, act(context, handles[i]));
		handle_unref(cache->setup.tree, handles[i]);
	}
	free(handles);
	return result;
}

static int publish_one(void *cache, struct handle *handle)
{
	return dirty_publish(cache, handle);
}

int dirty_publish_all(struct cache *cache, struct node *node)
{
	return dirty_each(cache, node, publish_one, cache);
}
