#include "fs/ops/filesystem.h"
#include "support/clock.h"

#include <assert.h>
#include <fcntl.h>

enum { RETRY_PATIENCE_MS = 1000, MOST_KEPT_FOR_ANONYMOUS = 64 };

struct retry {
	LIST_ENTRY(retry) entry;
	pid_t thread;
	uid_t uid;
	int flags;
	int64_t until_ms;
	fuse_ino_t stale;
	struct handle *kept;
	char *path;
};

static bool is_anonymous(fuse_req_t request)
{
	return fuse_req_ctx(request)->pid == 0;
}

static bool is_callers(const struct retry *retry, fuse_req_t request)
{
	return retry->thread == fuse_req_ctx(request)->pid && retry->uid == fuse_req_ctx(request)->uid;
}

static bool is_for_name(const struct retry *retry, const char *name)
{
	return retry->path && strcmp(strrchr(retry->path, '/') + 1, name) == 0;
}

static struct retry *find(fuse_req_t request)
{
	struct retry *retry;
	LIST_FOREACH(retry, &filesystem_of(request)->retries.list, entry)
		if (is_callers(retry, request))
			break;
	return retry;
}

static void unlist(struct retries *retries, struct retry *retry)
{
	if (retry) {
		LIST_REMOVE(retry, entry);
		retries->count--;
	}
}

static void destroy(struct filesystem *filesystem, struct retry *retry)
{
	if (retry) {
		handle_unref(&filesystem->tree, retry->kept);
		free(retry->path);
		free(retry);
	}
}

void retries_sweep(struct filesystem *filesystem, bool all)
{
	struct retries *retries = &filesystem->retries;
	while (retries->count > 0) {
		int64_t now_ms = clock_now_ms();
		pthread_mutex_lock(&retries->mutex);
		struct retry *retry = LIST_FIRST(&retries->list);
		while (retry && !all && retry->until_ms > now_ms)
			retry = LIST_NEXT(retry, entry);
		unlist(retries, retry);
		pthread_mutex_unlock(&retries->mutex);
		if (!retry)
			return;
		destroy(filesystem, retry);
	}
}

/* Readers can share a kept file, but each writer takes one. */
static bool serves_both(const struct handle *newer, const struct handle *older)
{
	return newer->node == older->node && newer->flags == older->flags && (newer->flags & O_ACCMODE) == O_RDONLY;
}

/* Needs the mutex. Anonymous callers' entries only lapse, so this keeps them few. */
static struct retry *find_superseded(fuse_req_t request, const struct retry *newer)
{
	size_t kept = 0;
	struct retry *retry;
	LIST_FOREACH(retry, &filesystem_of(request)->retries.list, entry) {
		if (!is_callers(retry, request))
			continue;
		if (newer->path && retry->path && strcmp(newer->path, retry->path) == 0)
			break;
		if (!newer->kept || !retry->kept)
			continue;
		kept++;
		if (serves_both(newer->kept, retry->kept) || kept == MOST_KEPT_FOR_ANONYMOUS)
			break;
	}
	return retry;
}

/* Takes over what `wanted` holds. If memory is short, the second try is an ordinary one. */
static void add(fuse_req_t request, struct retry wanted)
{
	struct filesystem *filesystem = filesystem_of(request);
	struct retry *retry = malloc(sizeof *retry);
	if (!retry) {
		handle_unref(&filesystem->tree, wanted.kept);
		free(wanted.path);
		return;
	}
	*retry = wanted;
	retry->thread = fuse_req_ctx(request)->pid;
	retry->uid = fuse_req_ctx(request)->uid;
	retry->until_ms = clock_now_ms() + RETRY_PATIENCE_MS;
	pthread_mutex_lock(&filesystem->retries.mutex);
	struct retry *superseded = is_anonymous(request) ? find_superseded(request, retry) : NULL;
	LIST_INSERT_HEAD(&filesystem->retries.list, retry, entry);
	filesystem->retries.count++;
	unlist(&filesystem->retries, superseded);
	pthread_mutex_unlock(&filesystem->retries.mutex);
	destroy(filesystem, superseded);
}

bool retry_is_needed(fuse_req_t request, const struct node *node)
{
	if (clock_awake_ms() >= node->old_name_until_ms)
		return false;
	struct retries *retries = &filesystem_of(request)->retries;
	pthread_mutex_lock(&retries->mutex);
	bool may_be_second_try = find(request) != NULL;
	pthread_mutex_unlock(&retries->mutex);
	return !may_be_second_try;
}

void retry_expect(fuse_req_t request, struct node *node, int flags)
{
	struct tree *tree = &filesystem_of(request)->tree;
	struct retry wanted = { .flags = flags, .stale = node_id(tree, node), .path = node_volume_path(tree, node) };
	add(request, wanted);
}

static bool is_expected_of_anonymous(fuse_req_t request, const char *name, int *ret_flags)
{
	struct retries *retries = &filesystem_of(request)->retries;
	bool expected = false;
	pthread_mutex_lock(&retries->mutex);
	struct retry *retry;
	LIST_FOREACH(retry, &retries->list, entry) {
		if (!is_callers(retry, request) || !is_for_name(retry, name))
			continue;
		expected = true;
		*ret_flags = retry->flags;
		retry->stale = 0; /* the second try has come by name */
	}
	pthread_mutex_unlock(&retries->mutex);
	return expected;
}

/* Another caller's first try looks like a second one through /proc/PID/fd, so that needs the file to be open. */
static bool may_be_anonymous_retry(fuse_req_t request, struct node *node)
{
	struct filesystem *filesystem = filesystem_of(request);
	fuse_ino_t id = node_id(&filesystem->tree, node);
	pthread_mutex_lock(&filesystem->retries.mutex);
	struct retry *retry;
	LIST_FOREACH(retry, &filesystem->retries.list, entry)
		if (is_callers(retry, request) && (retry->stale == id || (retry->kept && retry->kept->node == node)))
			break;
	pthread_mutex_unlock(&filesystem->retries.mutex);
	struct handle *open = retry ? handle_latest(&filesystem->tree, node) : NULL;
	handle_unref(&filesystem->tree, open);
	return open != NULL;
}

bool retry_is_expected(fuse_req_t request, const char *name, int *ret_flags)
{
	struct retries *retries = &filesystem_of(request)->retries;
	if (retries->count == 0)
		return false;
	if (is_anonymous(request))
		return is_expected_of_anonymous(request, name, ret_flags);
	pthread_mutex_lock(&retries->mutex);
	struct retry *retry = find(request);
	if (retry)
		retry->until_ms = clock_now_ms() + RETRY_PATIENCE_MS;
	bool expected = retry && is_for_name(retry, name);
	*ret_flags = expected ? retry->flags : 0;
	pthread_mutex_unlock(&retries->mutex);
	return expected;
}

void retry_keep(fuse_req_t request, struct handle *handle)
{
	if (is_anonymous(request)) {
		add(request, (struct retry){ .kept = handle });
		return;
	}
	struct filesystem *filesystem = filesystem_of(request);
	struct handle *unwanted = handle;
	pthread_mutex_lock(&filesystem->retries.mutex);
	struct retry *retry = find(request);
	if (retry) {
		unwanted = retry->kept;
		retry->kept = handle;
	}
	pthread_mutex_unlock(&filesystem->retries.mutex);
	handle_unref(&filesystem->tree, unwanted);
}

bool retry_take(fuse_req_t request, struct node *node, int flags, struct handle **ret_handle)
{
	struct filesystem *filesystem = filesystem_of(request);
	*ret_handle = NULL;
	if (filesystem->retries.count == 0)
		return false;
	if (is_anonymous(request))
		return node && may_be_anonymous_retry(request, node);
	pthread_mutex_lock(&filesystem->retries.mutex);
	struct retry *retry = find(request);
	unlist(&filesystem->retries, retry);
	pthread_mutex_unlock(&filesystem->retries.mutex);
	bool same_call = retry && node && retry->flags == flags;
	if (same_call && retry->kept && retry->kept->node == node) {
		*ret_handle = retry->kept;
		retry->kept = NULL;
	}
	bool is_retry = same_call && (*ret_handle || retry->stale == node_id(&filesystem->tree, node));
	destroy(filesystem, retry);
	return is_retry;
}

struct handle *retry_find_kept(fuse_req_t request, struct node *node, int flags, bool takes_it)
{
	struct filesystem *filesystem = filesystem_of(request);
	assert(is_anonymous(request));
	int open_flags = policy_open_flags(&filesystem->policy, flags);
	pthread_mutex_lock(&filesystem->retries.mutex);
	struct retry *retry;
	LIST_FOREACH(retry, &filesystem->retries.list, entry) {
		bool fits = retry->kept && retry->kept->node == node && retry->kept->flags == open_flags;
		if (fits && is_callers(retry, request))
			break;
	}
	struct handle *kept = retry ? retry->kept : NULL;
	if (kept && takes_it)
		retry->kept = NULL;
	else if (kept)
		handle_ref(kept);
	pthread_mutex_unlock(&filesystem->retries.mutex);
	return kept;
}
