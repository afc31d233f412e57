#include "fs/ops/filesystem.h"
#include "support/clock.h"

enum { RETRY_PATIENCE_MS = 1000 };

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

static struct retry *find(fuse_req_t request)
{
	const struct fuse_ctx *caller = fuse_req_ctx(request);
	struct retry *retry;
	LIST_FOREACH(retry, &filesystem_of(request)->retries.list, entry)
		if (retry->thread == caller->pid && retry->uid == caller->uid)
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

/* If memory is short, the second try is an ordinary one. */
void retry_expect(fuse_req_t request, struct node *node, int flags)
{
	struct filesystem *filesystem = filesystem_of(request);
	struct retry *retry = malloc(sizeof *retry);
	if (!retry)
		return;
	*retry = (struct retry){
		.thread = fuse_req_ctx(request)->pid,
		.uid = fuse_req_ctx(request)->uid,
		.flags = flags,
		.until_ms = clock_now_ms() + RETRY_PATIENCE_MS,
		.stale = node_id(&filesystem->tree, node),
		.path = node_volume_path(&filesystem->tree, node),
	};
	pthread_mutex_lock(&filesystem->retries.mutex);
	LIST_INSERT_HEAD(&filesystem->retries.list, retry, entry);
	filesystem->retries.count++;
	pthread_mutex_unlock(&filesystem->retries.mutex);
}

bool retry_is_expected(fuse_req_t request, const char *name, int *ret_flags)
{
	struct retries *retries = &filesystem_of(request)->retries;
	if (retries->count == 0)
		return false;
	pthread_mutex_lock(&retries->mutex);
	struct retry *retry = find(request);
	if (retry)
		retry->until_ms = clock_now_ms() + RETRY_PATIENCE_MS;
	bool expected = retry && retry->path && strcmp(strrchr(retry->path, '/') + 1, name) == 0;
	*ret_flags = expected ? retry->flags : 0;
	pthread_mutex_unlock(&retries->mutex);
	return expected;
}

void retry_keep(fuse_req_t request, struct handle *handle)
{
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
