#include "fs/cache/pages.h"

#include "fs/ops/filesystem.h"

#include <fcntl.h>

enum { COARSEST_TIMESTAMP_S = 2 };

/* This and the next two need the mutex. */
static void set_listed(struct coherence *coherence, struct node *node, bool listed)
{
	if (node->pages.listed == listed)
		return;
	if (listed)
		LIST_INSERT_HEAD(&coherence->cached, node, pages.entry);
	else
		LIST_REMOVE(node, pages.entry);
	coherence->cached_count += listed ? 1 : -1;
	node->pages.listed = listed;
}

static void forget_appender(struct coherence *coherence, const struct node *node)
{
	size_t kept = 0;
	for (size_t i = 0; i < WATCHED_APPENDERS; i++)
		if (coherence->appenders[i] != node)
			coherence->appenders[kept++] = coherence->appenders[i];
	if (kept < WATCHED_APPENDERS)
		coherence->appenders[kept] = NULL;
}

static void watch_appender(struct coherence *coherence, struct node *node)
{
	forget_appender(coherence, node);
	memmove(coherence->appenders + 1, coherence->appenders, (WATCHED_APPENDERS - 1) * sizeof node);
	coherence->appenders[0] = node;
}

static uint64_t stamp_of(const struct stat *attributes)
{
	if (time(NULL) - attributes->st_ctim.tv_sec <= COARSEST_TIMESTAMP_S)
		return 0;
	uint64_t changed_ns = (uint64_t)attributes->st_ctim.tv_sec * 1000000000 + attributes->st_ctim.tv_nsec;
	return changed_ns + (uint64_t)attributes->st_size;
}

static bool can_map_for_writing(const struct handle *handle)
{
	return (handle->flags & O_ACCMODE) == O_RDWR;
}

void pages_open(struct filesystem *filesystem, struct handle *handle, const struct stat *attributes,
		struct fuse_file_info *info)
{
	struct coherence *coherence = &filesystem->coherence;
	struct node_pages *pages = &handle->node->pages;
	uint64_t stamp = stamp_of(attributes);
	pages->mappers += can_map_for_writing(handle);
	pthread_mutex_lock(&coherence->mutex);
	bool first = pages->opens++ == 0, changed = stamp == 0 || stamp != pages->stamp;
	pages->spoiled += changed || (first && pages->generation != coherence->generation);
	pages->stamp = stamp;
	handle->spoiled = pages->spoiled;
	info->keep_cache = pages->spoiled == pages->cleaned;
	if (first && info->keep_cache) {
		set_listed(coherence, handle->node, true);
		pages->touched = true;
	}
	if (info->flags & O_APPEND)
		watch_appender(coherence, handle->node);
	pthread_mutex_unlock(&coherence->mutex);
	/* The earlier descriptors may be those of a file that this one has replaced unnoticed. */
	info->direct_io = !first && changed && !filesystem->recipe.has_identity && filesystem->maps_uncached &&
			  (handle->flags & O_ACCMODE) == O_RDONLY;
}

static void close_last(struct coherence *coherence, struct node *node)
{
	struct node_pages *pages = &node->pages;
	if (!pages->listed)
		pages->generation = coherence->generation;
	set_listed(coherence, node, false);
	pages->touched = false;
	pages->error = 0;
	coherence->retired -= pages->retired;
	pages->retired = false;
	forget_appender(coherence, node);
}

/* The kernel drops pages after the reply to an open, and only the close proves that it has. */
void pages_close(struct filesystem *filesystem, struct handle *handle, bool opened)
{
	struct node_pages *pages = &handle->node->pages;
	pages->mappers -= can_map_for_writing(handle);
	pthread_mutex_lock(&filesystem->coherence.mutex);
	if (opened && handle->spoiled == pages->spoiled)
		pages->cleaned = pages->spoiled;
	if (--pages->opens == 0)
		close_last(&filesystem->coherence, handle->node);
	pthread_mutex_unlock(&filesystem->coherence.mutex);
}

void pages_touch(struct filesystem *filesystem, struct node *node)
{
	struct coherence *coherence = &filesystem->coherence;
	if (node->pages.touched)
		return;
	pthread_mutex_lock(&coherence->mutex);
	if (!node->pages.listed)
		node->pages.generation = coherence->generation;
	set_listed(coherence, node, true);
	node->pages.touched = true;
	pthread_mutex_unlock(&coherence->mutex);
}

/* The node stays listed meanwhile, so that no refresh or publish takes the drop for done. */
uint64_t pages_begin_drop(struct filesystem *filesystem, struct node *node)
{
	pthread_mutex_lock(&filesystem->coherence.mutex);
	node->pages.touched = false;
	node->pages.dropping++;
	uint64_t generation = filesystem->coherence.generation;
	pthread_mutex_unlock(&filesystem->coherence.mutex);
	return generation;
}

void pages_end_drop(struct filesystem *filesystem, struct node *node, uint64_t begun, bool dropped)
{
	struct node_pages *pages = &node->pages;
	pthread_mutex_lock(&filesystem->coherence.mutex);
	if (!dropped)
		pages->touched = pages->listed;
	else if (pages->generation < begun)
		pages->generation = begun;
	if (--pages->dropping == 0 && !pages->touched)
		set_listed(&filesystem->coherence, node, false);
	pthread_mutex_unlock(&filesystem->coherence.mutex);
}

void pages_note_append(struct filesystem *filesystem, struct handle *handle)
{
	uint64_t generation = filesystem->coherence.generation;
	if (atomic_exchange(&handle->appended, generation) == generation)
		return;
	pthread_mutex_lock(&filesystem->coherence.mutex);
	watch_appender(&filesystem->coherence, handle->node);
	pthread_mutex_unlock(&filesystem->coherence.mutex);
}

struct node **pages_older_than(struct filesystem *filesystem, uint64_t generation)
{
	struct coherence *coherence = &filesystem->coherence;
	pthread_mutex_lock(&coherence->mutex);
	size_t count = 0;
	struct node **nodes = calloc(coherence->cached_count + 1, sizeof *nodes);
	for (struct node *node = LIST_FIRST(&coherence->cached); nodes && node; node = LIST_NEXT(node, pages.entry))
		if (node->pages.generation < generation)
			node_ref(filesystem, nodes[count++] = node);
	pthread_mutex_unlock(&coherence->mutex);
	return nodes;
}

size_t pages_appenders(struct filesystem *filesystem, struct node **ret_nodes)
{
	struct coherence *coherence = &filesystem->coherence;
	size_t count = 0;
	pthread_mutex_lock(&coherence->mutex);
	for (; count < WATCHED_APPENDERS && coherence->appenders[count]; count++)
		node_ref(filesystem, ret_nodes[count] = coherence->appenders[count]);
	pthread_mutex_unlock(&coherence->mutex);
	return count;
}
