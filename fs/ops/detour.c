#include "fs/ops/detour.h"

#include "fs/cache/kernel.h"
#include "fs/locks/fence.h"
#include "fs/ops/filesystem.h"
#include "support/clock.h"

#include <errno.h>

enum { SECOND_TRY_MS = 60 * 1000 };

/* A thread that has been told ESTALE. */
struct detour {
	pid_t thread;
	int64_t until_ms;
	const struct node *directory; /* that it is to wait at, or NULL; only ever compared */
	UT_hash_handle hh;
};

/* This and the next two need the mutex. */
static struct detour *find(struct detours *detours, pid_t thread)
{
	struct detour *detour;
	HASH_FIND(hh, detours->by_thread, &thread, sizeof thread, detour);
	return detour;
}

static void forget(struct detours *detours, struct detour *detour)
{
	HASH_DEL(detours->by_thread, detour);
	detours->count--;
	free(detour);
}

/* During doubt, a second try can queue for its directory for any length of time. */
static void forget_lapsed(struct filesystem *filesystem)
{
	struct detours *detours = &filesystem->detours;
	if (fence_has_doubt(filesystem->locks))
		return;
	int64_t now_ms = clock_awake_ms();
	while (detours->by_thread && detours->by_thread->until_ms < now_ms)
		forget(detours, detours->by_thread);
}

static bool add(struct detours *detours, struct detour wanted)
{
	struct detour *detour = malloc(sizeof *detour);
	if (!detour)
		return false;
	*detour = wanted;
	HASH_ADD(hh, detours->by_thread, thread, sizeof detour->thread, detour);
	if (!HASH_ADDED(detour)) {
		free(detour);
		return false;
	}
	detours->count++;
	return true;
}

/* With NULL, the thread keeps the directory that it has. */
static void record(fuse_req_t request, const struct node *directory)
{
	struct detours *detours = &filesystem_of(request)->detours;
	struct detour wanted = { .thread = fuse_req_ctx(request)->pid, .directory = directory };
	pthread_mutex_lock(&detours->mutex);
	wanted.until_ms = clock_awake_ms() + SECOND_TRY_MS;
	forget_lapsed(filesystem_of(request));
	struct detour *earlier = find(detours, wanted.thread);
	if (earlier && !directory)
		wanted.directory = earlier->directory;
	if (earlier)
		forget(detours, earlier);
	if (!add(detours, wanted))
		detours->blind_until_ms = wanted.until_ms;
	pthread_mutex_unlock(&detours->mutex);
}

void detours_init(struct detours *detours)
{
	*detours = (struct detours){ .mutex = PTHREAD_MUTEX_INITIALIZER };
}

void detours_free(struct detours *detours)
{
	while (detours->by_thread)
		forget(detours, detours->by_thread);
}

void detour_note_estale(fuse_req_t request)
{
	record(request, NULL);
}

/* Whatever this request's answer is, the thread's next system call starts afresh. */
static bool end_second_try(fuse_req_t request)
{
	struct detours *detours = &filesystem_of(request)->detours;
	pthread_mutex_lock(&detours->mutex);
	struct detour *detour = find(detours, fuse_req_ctx(request)->pid);
	bool may_be_second = detour || clock_awake_ms() < detours->blind_until_ms;
	if (detour)
		forget(detours, detour);
	pthread_mutex_unlock(&detours->mutex);
	return may_be_second;
}

int detour_offer(fuse_req_t request, struct node *directory)
{
	struct filesystem *filesystem = filesystem_of(request);
	bool is_anonymous = fuse_req_ctx(request)->pid == 0; /* outside the daemon's pid namespace */
	if (is_anonymous || end_second_try(request))
		return 0;
	struct fence_caller caller;
	fence_identify(filesystem->locks, request, &caller);
	if (!fence_would_wait(filesystem->locks, &caller))
		return 0;
	record(request, directory);
	kernel_drop_attributes(&filesystem->cache, directory);
	return -ESTALE;
}

static const struct node *directory_of_thread(fuse_req_t request)
{
	struct detours *detours = &filesystem_of(request)->detours;
	if (detours->count == 0)
		return NULL;
	pthread_mutex_lock(&detours->mutex);
	forget_lapsed(filesystem_of(request));
	const struct detour *detour = find(detours, fuse_req_ctx(request)->pid);
	const struct node *directory = detour ? detour->directory : NULL;
	pthread_mutex_unlock(&detours->mutex);
	return directory;
}

int detour_wait(fuse_req_t request, struct node *node, const char *name)
{
	struct filesystem *filesystem = filesystem_of(request);
	const struct node *directory = directory_of_thread(request);
	if (!directory)
		return 0;
	struct node *child = name ? node_child(&filesystem->tree, node, name) : NULL;
	bool asks_about_directory = (name ? child : node) == directory;
	node_unref(&filesystem->tree, child);
	if (!asks_about_directory)
		return 0;
	int r = fence_await_change(filesystem->locks, request);
	record(request, directory); /* its second try is still to come, however long that took */
	return r;
}

bool detour_needs_getattr(fuse_req_t request, const struct node *node)
{
	struct detours *detours = &filesystem_of(request)->detours;
	if (detours->count == 0 || !S_ISDIR(node->type))
		return false;
	pthread_mutex_lock(&detours->mutex);
	forget_lapsed(filesystem_of(request));
	const struct detour *detour = detours->by_thread;
	while (detour && detour->directory != node)
		detour = detour->hh.next;
	pthread_mutex_unlock(&detours->mutex);
	return detour != NULL;
}
