#include "fs/ops/filesystem.h"

static void set_listed(struct dirty_handles *dirty, struct handle *handle, bool listed)
{
	if (handle->writes.listed == listed)
		return;
	if (listed)
		LIST_INSERT_HEAD(&dirty->list, handle, writes.entry);
	else
		LIST_REMOVE(handle, writes.entry);
	dirty->count += listed ? 1 : -1;
	handle->writes.listed = listed;
}

void dirty_note_write(struct filesystem *filesystem, struct handle *handle)
{
	if (filesystem->recipe.publish == PUBLISH_NEEDLESS)
		return;
	handle->writes.done++;
	if (handle->writes.listed)
		return;
	pthread_mutex_lock(&filesystem->dirty.mutex);
	set_listed(&filesystem->dirty, handle, true);
	pthread_mutex_unlock(&filesystem->dirty.mutex);
}

/* A writer counts first and looks at `listed` second, so one of the two sees the other. The count of dirty handles
 * never dips meanwhile, as a lock call reads it without the mutex. */
static void unlist_if_clean(struct dirty_handles *dirty, struct handle *handle)
{
	pthread_mutex_lock(&dirty->mutex);
	dirty->count++;
	set_listed(dirty, handle, false);
	set_listed(dirty, handle, handle->writes.done != handle->writes.published);
	dirty->count--;
	pthread_mutex_unlock(&dirty->mutex);
}

/* A handle stays listed until its publish has ended, so whoever needs it too waits here. */
static int publish(struct filesystem *filesystem, struct handle *handle)
{
	struct handle_writes *writes = &handle->writes;
	pthread_mutex_lock(&writes->publishing);
	uint64_t done = writes->done;
	int r = done == writes->published ? writes->error : recipe_publish(&filesystem->recipe, handle->fd);
	if (r < 0)
		writes->error = r;
	writes->published = done;
	unlist_if_clean(&filesystem->dirty, handle);
	pthread_mutex_unlock(&writes->publishing);
	return r;
}

int dirty_publish_handle(struct filesystem *filesystem, struct handle *handle)
{
	if (handle->writes.done == 0)
		return 0;
	int r = publish(filesystem, handle), earlier = atomic_exchange(&handle->writes.error, 0);
	return r < 0 ? r : earlier;
}

int dirty_publish_all(struct filesystem *filesystem)
{
	struct dirty_handles *dirty = &filesystem->dirty;
	if (dirty->count == 0)
		return 0;
	pthread_mutex_lock(&dirty->mutex);
	size_t count = 0;
	struct handle *handle, **handles = calloc(dirty->count + 1, sizeof *handles);
	for (handle = LIST_FIRST(&dirty->list); handles && handle; handle = LIST_NEXT(handle, writes.entry))
		handle_ref(handles[count++] = handle);
	pthread_mutex_unlock(&dirty->mutex);
	int result = handles ? 0 : -ENOMEM;
	for (size_t i = 0; i < count; i++) {
		int r = publish(filesystem, handles[i]);
		result = result < 0 ? result : r;
		handle_unref(filesystem, handles[i]);
	}
	free(handles);
	return result;
}
