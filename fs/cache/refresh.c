#include "fs/cache/pages.h"
#include "fs/ops/filesystem.h"
#include "fs/tree/resolve.h"
#include "support/clock.h"

#include <fcntl.h>
#include <semaphore.h>
#include <stdio.h>
#include <unistd.h>

enum { SIZE_TRIES = 16, RESIZE_MS = 5000, WHOLE_PAGES_DROP_MS = 5000, LAST_PAGE_DROP_MS = 10, STOP_POLL_US = 1000 };

void coherence_init(struct filesystem *filesystem)
{
	filesystem->coherence = (struct coherence){
		.refreshing = PTHREAD_MUTEX_INITIALIZER,
		.mutex = PTHREAD_MUTEX_INITIALIZER,
		.generation = 1,
	};
	filesystem->dirty = (struct dirty_handles){ .mutex = PTHREAD_MUTEX_INITIALIZER };
}

void coherence_stop(struct filesystem *filesystem)
{
	filesystem->coherence.stopped = true;
	while (filesystem->coherence.notifying > 0)
		usleep(STOP_POLL_US);
}

/* Whatever it returns, follow it with leave_kernel. */
static int enter_kernel(struct filesystem *filesystem)
{
	filesystem->coherence.notifying++;
	return filesystem->coherence.stopped ? -ENOTCONN : 0;
}

static int leave_kernel(struct filesystem *filesystem, int result)
{
	filesystem->coherence.notifying--;
	return result;
}

uint64_t coherence_generation(struct filesystem *filesystem)
{
	return filesystem->coherence.generation;
}

/* A length of 0 means all. */
static int invalidate(struct filesystem *filesystem, struct node *node, off_t offset, off_t length)
{
	int r = enter_kernel(filesystem);
	if (r == 0)
		r = fuse_lowlevel_notify_inval_inode(filesystem->session, node_id(filesystem, node), offset, length);
	return leave_kernel(filesystem, r == -ENOENT ? 0 : r);
}

void coherence_drop_attributes(struct filesystem *filesystem, struct node *node)
{
	(void)invalidate(filesystem, node, -1, 0); /* it fails only once the mount has ended */
}

int coherence_drop_pages(struct filesystem *filesystem, struct node *node)
{
	uint64_t begun = pages_begin_drop(filesystem, node);
	int r = invalidate(filesystem, node, 0, 0);
	pages_end_drop(filesystem, node, begun, r == 0);
	return r;
}

bool coherence_has_dirty_descriptors(struct filesystem *filesystem)
{
	return filesystem->dirty.count > 0;
}

bool coherence_may_have_dirty_pages(struct node *node)
{
	return (node->pages.mappers > 0 && node->pages.listed) || node->pages.error;
}

int coherence_publish_descriptors(struct filesystem *filesystem)
{
	return dirty_publish_all(filesystem);
}

/* The kernel reports success even if the write-back failed. */
static int publish_pages(struct filesystem *filesystem, struct node *node)
{
	if (!coherence_may_have_dirty_pages(node))
		return 0;
	int r = coherence_drop_pages(filesystem, node);
	int error = atomic_exchange(&node->pages.error, 0);
	return error ? error : r;
}

int coherence_publish_node(struct filesystem *filesystem, struct node *node)
{
	int result = publish_pages(filesystem, node), r = dirty_publish_all(filesystem);
	return result < 0 ? result : r;
}

/* Returns 0 or the first error; it tries them all. */
static int each_older_than(struct filesystem *filesystem, uint64_t generation,
			   int (*act)(struct filesystem *, struct node *))
{
	struct node **nodes = pages_older_than(filesystem, generation);
	int result = nodes ? 0 : -ENOMEM;
	for (struct node **node = nodes; node && *node; node++) {
		int r = act(filesystem, *node);
		result = result < 0 ? result : r;
		node_unref(filesystem, *node);
	}
	free(nodes);
	return result;
}

int coherence_publish_everything(struct filesystem *filesystem)
{
	int result = each_older_than(filesystem, UINT64_MAX, publish_pages), r = dirty_publish_all(filesystem);
	return result < 0 ? result : r;
}

/* The kernel drops an answer that an invalidation has overtaken, so its cache is read back. Returns 0 or -errno. */
static int stat_until_cached(int fd, struct statx *ret_cached)
{
	for (int tries = 0; tries < SIZE_TRIES; tries++) {
		struct statx fresh;
		if (statx(fd, "", AT_EMPTY_PATH | AT_STATX_FORCE_SYNC, STATX_SIZE, &fresh) < 0 ||
		    statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_SIZE | STATX_INO, ret_cached) < 0)
			return -errno;
		if (fresh.stx_size == ret_cached->stx_size)
			return 0;
	}
	return -EAGAIN;
}

/* A user may have swapped a directory for a symbolic link to a place that hangs. */
static int stat_without_links(const char *path, struct statx *ret_cached)
{
	int fd = reach_open_at(NULL, AT_FDCWD, path, O_PATH | O_CLOEXEC, 0);
	if (fd < 0)
		return fd;
	int r = stat_until_cached(fd, ret_cached);
	close(fd);
	return r;
}

/* The kernel uses its own idea of the size for appends, mappings and SEEK_END locks, and only a stat corrects it. A
 * file that cannot be reached through the mount point any more keeps the old size; its appends still land right. */
static void stat_through_mount(struct filesystem *filesystem, struct node *node)
{
	char *relative, *path;
	if (node_backing_path(filesystem, node, &relative) < 0)
		return;
	if (asprintf(&path, "%s/%s", filesystem->config->mountpoint, relative) >= 0) {
		struct statx shown = { 0 };
		struct stat known;
		workers_expect_wait(filesystem);
		int r = enter_kernel(filesystem);
		r = leave_kernel(filesystem, r < 0 ? r : stat_without_links(path, &shown));
		node_recall(filesystem, node, &known);
		if (r == 0 && shown.stx_ino == known.st_ino)
			node->pages.size = (off_t)shown.stx_size;
		free(path);
	}
	free(relative);
}

/* A file that is gone from the backing can still be locked. */
static int refresh_size(struct filesystem *filesystem, struct handle *handle)
{
	struct node *node = handle->node;
	uint64_t generation = coherence_generation(filesystem);
	if (node->pages.sized == generation)
		return 0;
	off_t size;
	int r = recipe_size(&filesystem->recipe, handle->fd, &size);
	if (r < 0 && r != -ESTALE && r != -ENOENT)
		return r;
	if (r == 0 && size != node->pages.size)
		stat_through_mount(filesystem, node);
	node->pages.sized = generation;
	return 0;
}

static void refresh_size_if_open(struct filesystem *filesystem, struct node *node)
{
	struct handle *handle = handle_latest(filesystem, node);
	if (handle)
		(void)refresh_size(filesystem, handle); /* its next use meets the same error */
	handle_unref(filesystem, handle);
}

/* A read asks for the size, but a splice does not. */
static int refresh_used_file(struct filesystem *filesystem, struct node *node)
{
	int r = coherence_drop_pages(filesystem, node);
	refresh_size_if_open(filesystem, node);
	return r;
}

static void refresh_appenders(struct filesystem *filesystem)
{
	struct node *nodes[WATCHED_APPENDERS];
	size_t count = pages_appenders(filesystem, nodes);
	for (size_t i = 0; i < count; i++) {
		refresh_size_if_open(filesystem, nodes[i]);
		node_unref(filesystem, nodes[i]);
	}
}

static bool is_behind(const struct coherence *coherence, uint64_t counter)
{
	return coherence->refreshed < counter || coherence->cleared != coherence->suspected;
}

static int refresh_volume(struct filesystem *filesystem)
{
	struct coherence *coherence = &filesystem->coherence;
	uint64_t counter = lock_client_refresh_counter(filesystem->locks.client), suspected = coherence->suspected;
	int r = enter_kernel(filesystem);
	uint64_t generation = ++coherence->generation;
	r = leave_kernel(filesystem, r < 0 ? r : promises_revoke(filesystem));
	if (r == 0)
		r = each_older_than(filesystem, generation, refresh_used_file);
	if (r < 0)
		return r;
	refresh_appenders(filesystem);
	coherence->refreshed = counter;
	coherence->cleared = suspected;
	return 0;
}

bool coherence_needs_refresh(struct filesystem *filesystem, struct handle *handle, uint64_t counter)
{
	return is_behind(&filesystem->coherence, counter) ||
	       handle->node->pages.sized != coherence_generation(filesystem);
}

int coherence_refresh(struct filesystem *filesystem, struct handle *handle, uint64_t counter)
{
	struct coherence *coherence = &filesystem->coherence;
	int r = 0;
	if (is_behind(coherence, counter)) {
		pthread_mutex_lock(&coherence->refreshing);
		r = is_behind(coherence, counter) ? refresh_volume(filesystem) : 0;
		pthread_mutex_unlock(&coherence->refreshing);
	}
	return r < 0 ? r : refresh_size(filesystem, handle);
}

void coherence_note_retired(struct filesystem *filesystem, struct node *node)
{
	pthread_mutex_lock(&filesystem->coherence.mutex);
	if (!filesystem->recipe.has_identity && node->pages.opens > 0 && !node->pages.retired) {
		node->pages.retired = true;
		filesystem->coherence.retired++;
	}
	pthread_mutex_unlock(&filesystem->coherence.mutex);
}

/* The node is listed before the generation is read, so a refresh either waits for this I/O or comes before it. */
int coherence_before_io(struct filesystem *filesystem, struct handle *handle)
{
	pages_touch(filesystem, handle->node);
	if (!filesystem->recipe.remote)
		return 0;
	uint64_t generation = coherence_generation(filesystem);
	if (handle->generation == generation)
		return 0;
	int r = recipe_refresh_file(&filesystem->recipe, handle->fd);
	if (r == 0)
		handle->generation = generation;
	return r;
}

void coherence_after_write(struct filesystem *filesystem, struct handle *handle, off_t end)
{
	struct node *node = handle->node;
	dirty_note_write(filesystem, handle);
	off_t size = node->pages.size;
	if (size >= 0 && size < end)
		node->pages.size = end;
	if (filesystem->coherence.retired > 0)
		filesystem->coherence.suspected++;
	if (node->privileged)
		coherence_drop_attributes(filesystem, node); /* the backing may have cleared a set-id bit */
}

struct resize {
	struct filesystem *filesystem;
	struct node *node;
};

static void *resize_in_kernel(void *context)
{
	struct resize *resize = context;
	stat_through_mount(resize->filesystem, resize->node);
	return NULL;
}

/* A seek holds the file's lock, which a rename may be waiting for while it holds up the stat. So the wait has an end.
 */
void coherence_reply_size(fuse_req_t request, struct node *node, const struct stat *attributes, double timeout)
{
	struct resize resize = { filesystem_of(request), node };
	pthread_t thread;
	bool running = node->pages.size != attributes->st_size && node_has_name(resize.filesystem, node);
	node_ref(resize.filesystem, node);
	running = running && pthread_create(&thread, NULL, resize_in_kernel, &resize) == 0;
	struct timespec deadline = clock_deadline(CLOCK_REALTIME, RESIZE_MS);
	running = running && pthread_timedjoin_np(thread, NULL, &deadline) != 0;
	fuse_reply_attr(request, attributes, timeout);
	if (running)
		pthread_join(thread, NULL);
	node_unref(resize.filesystem, node);
}

struct misplaced {
	struct filesystem *filesystem;
	struct node *node;
	off_t whole_pages_end;
	bool had_pages;
	sem_t dropped_whole_pages;
};

/* A failure is made good by the drop after the reply. */
static void *drop_misplaced(void *context)
{
	struct misplaced *misplaced = context;
	if (misplaced->whole_pages_end > 0)
		(void)invalidate(misplaced->filesystem, misplaced->node, 0, misplaced->whole_pages_end);
	sem_post(&misplaced->dropped_whole_pages);
	if (misplaced->had_pages)
		(void)invalidate(misplaced->filesystem, misplaced->node, 0, 0);
	return NULL;
}

/* A page that the write filled only in part is wrong only if it was cached before. Otherwise the kernel keeps it locked
 * until the reply, and some kernels the whole pages too, so no wait is endless. Returns whether the thread has ended.
 */
static bool await_drop(struct misplaced *misplaced, pthread_t thread)
{
	struct timespec deadline = clock_deadline(CLOCK_REALTIME, WHOLE_PAGES_DROP_MS);
	sem_timedwait(&misplaced->dropped_whole_pages, &deadline);
	deadline = clock_deadline(CLOCK_REALTIME, LAST_PAGE_DROP_MS);
	return pthread_timedjoin_np(thread, NULL, &deadline) == 0;
}

void coherence_reply_misplaced(fuse_req_t request, struct handle *handle, off_t offset, size_t size, bool had_pages,
			       ssize_t result)
{
	struct filesystem *filesystem = filesystem_of(request);
	off_t page = sysconf(_SC_PAGESIZE), end = (offset + (off_t)size) / page * page;
	struct misplaced misplaced = {
		.filesystem = filesystem, .node = handle->node, .whole_pages_end = end, .had_pages = had_pages
	};
	node_ref(filesystem, misplaced.node);
	sem_init(&misplaced.dropped_whole_pages, 0, 0);
	pthread_t thread;
	bool running = (had_pages || end - page >= offset) &&
		       pthread_create(&thread, NULL, drop_misplaced, &misplaced) == 0 &&
		       !await_drop(&misplaced, thread);
	if (result != (ssize_t)size)
		filesystem->coherence.suspected++; /* the next holder must not see them, however slow the drop is */
	if (result < 0)
		reply_status(request, (int)result);
	else
		fuse_reply_write(request, result);
	if (running)
		pthread_join(thread, NULL);
	sem_destroy(&misplaced.dropped_whole_pages);
	if (coherence_drop_pages(filesystem, misplaced.node) == 0 && result > 0)
		stat_through_mount(filesystem, misplaced.node);
	node_unref(filesystem, misplaced.node);
}
