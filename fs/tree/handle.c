#include "fs/tree/handle.h"

#include "core/timing.h"
#include "fs/tree/kept.h"
#include "support/clock.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

enum { MOST_SPARE_DESCRIPTORS = 1024, CLOSING_GRACE_MS = 50 };

struct user_share {
	uid_t uid;
	size_t count;
	UT_hash_handle hh;
};

static size_t most_descriptors(void)
{
	struct rlimit files = { .rlim_cur = FD_SETSIZE };
	getrlimit(RLIMIT_NOFILE, &files);
	return files.rlim_cur;
}

/* They are for the lock client, for kept directories, and for requests that need one for a moment. */
size_t handles_spare_descriptors(void)
{
	size_t eighth = most_descriptors() / 8;
	return eighth < MOST_SPARE_DESCRIPTORS ? eighth : MOST_SPARE_DESCRIPTORS;
}

void handles_init(struct tree *tree)
{
	tree->handles = (struct handle_table){
		.mutex = PTHREAD_MUTEX_INITIALIZER,
		.closed = PTHREAD_COND_INITIALIZER,
		.limit = most_descriptors() - handles_spare_descriptors(),
	};
}

/* A user may have as many as are still free, and so never more than half of what the others have left. */
static int take_share(struct handle_table *table, struct handle *handle)
{
	struct user_share *share;
	HASH_FIND(hh, table->users, &handle->uid, sizeof handle->uid, share);
	if (share && share->count >= table->limit - table->count)
		return -EMFILE;
	if (!share) {
		share = calloc(1, sizeof *share);
		if (!share)
			return -ENOMEM;
		share->uid = handle->uid;
		HASH_ADD(hh, table->users, uid, sizeof share->uid, share);
		if (!HASH_ADDED(share)) {
			free(share);
			return -ENOMEM;
		}
	}
	share->count++;
	handle->share = share;
	return 0;
}

static void return_share(struct handle_table *table, struct user_share *share)
{
	if (share && --share->count == 0) {
		HASH_DEL(table->users, share);
		free(share);
	}
}

int handle_reserve(struct tree *tree, uid_t uid, struct handle **ret_handle)
{
	struct handle_table *table = &tree->handles;
	struct handle *handle = calloc(1, tree->setup.handle_bytes);
	if (!handle)
		return -ENOMEM;
	*handle = (struct handle){
		.fd = -1, .in_place_fd = -1, .epoch = tree->setup.config->root->epoch, .uid = uid, .references = 1
	};
	handle->trust = trust_begin(tree);
	handle->opened_ms = handle->trust.began_ms;
	bool is_rationed = tree->setup.config->allow_other && uid != 0;

	pthread_mutex_lock(&table->mutex);
	int r = table->count < table->limit ? 0 : -ENFILE;
	if (r == 0 && is_rationed)
		r = take_share(table, handle);
	if (r == 0) {
		table->count++;
		handle->id = ++table->last_id;
	}
	pthread_mutex_unlock(&table->mutex);

	if (r < 0) {
		free(handle);
		return r;
	}
	*ret_handle = handle;
	return 0;
}

/* open(2) refuses O_NOATIME to all but the file's owner, so the daemon adds it afterwards, as itself. If it is not root
 * either, the backing's own mount options decide. */
static void keep_access_time(int fd)
{
	int flags = fcntl(fd, F_GETFL);
	if (flags >= 0)
		(void)fcntl(fd, F_SETFL, flags | O_NOATIME);
}

void handle_attach(struct tree *tree, struct handle *handle, struct node *node)
{
	assert(handle->fd >= 0 && !handle->node);
	if (tree->setup.config->noatime)
		keep_access_time(handle->fd);
	node_note_open(tree, node);
	handle->node = node;
	pthread_mutex_lock(&tree->handles.mutex);
	LIST_INSERT_HEAD(&node->handles, handle, node_entry);
	LIST_INSERT_HEAD(&tree->handles.all, handle, entry);
	pthread_mutex_unlock(&tree->handles.mutex);
}

/* A handle stays listed while its descriptor is being closed. */
static bool try_ref(struct handle *handle)
{
	unsigned references = handle->references;
	while (references > 0 && !atomic_compare_exchange_weak(&handle->references, &references, references + 1))
		;
	return references > 0;
}

struct handle *handle_latest(struct tree *tree, struct node *node)
{
	unsigned epoch = tree->setup.config->root->epoch;
	pthread_mutex_lock(&tree->handles.mutex);
	struct handle *handle = LIST_FIRST(&node->handles);
	while (handle && (handle->epoch != epoch || !try_ref(handle)))
		handle = LIST_NEXT(handle, node_entry);
	pthread_mutex_unlock(&tree->handles.mutex);
	return handle;
}

struct handle *handle_any(struct tree *tree)
{
	pthread_mutex_lock(&tree->handles.mutex);
	struct handle *handle = LIST_FIRST(&tree->handles.all);
	while (handle && !try_ref(handle))
		handle = LIST_NEXT(handle, entry);
	pthread_mutex_unlock(&tree->handles.mutex);
	return handle;
}

/* A handle keeps its node for as long as it is listed. */
struct node **handles_list_files(struct tree *tree, size_t *ret_count)
{
	*ret_count = 0;
	pthread_mutex_lock(&tree->handles.mutex);
	struct node **nodes = calloc(tree->handles.count + 1, sizeof *nodes);
	const struct handle *handle;
	LIST_FOREACH(handle, &tree->handles.all, entry) {
		bool is_its_latest = LIST_FIRST(&handle->node->handles) == handle;
		if (nodes && is_its_latest && S_ISREG(handle->node->type)) {
			node_ref(tree, handle->node);
			nodes[(*ret_count)++] = handle->node;
		}
	}
	pthread_mutex_unlock(&tree->handles.mutex);
	return nodes;
}

int64_t handles_oldest_ms(struct tree *tree, struct node *node)
{
	int64_t oldest_ms = NEVER;
	pthread_mutex_lock(&tree->handles.mutex);
	const struct handle *handle;
	LIST_FOREACH(handle, &node->handles, node_entry)
		oldest_ms = earlier(oldest_ms, handle->opened_ms);
	pthread_mutex_unlock(&tree->handles.mutex);
	return oldest_ms;
}

void handle_ref(struct handle *handle)
{
	assert(handle->references > 0);
	handle->references++;
}

void handle_unref(struct tree *tree, struct handle *handle)
{
	struct handle_table *table = &tree->handles;
	if (!handle || --handle->references > 0)
		return;
	if (handle->node)
		node_note_closing(tree, handle->node);
	if (handle->in_place_fd >= 0)
		close(handle->in_place_fd);
	if (handle->fd >= 0)
		close(handle->fd); /* what was written has been published, with its errors */
	if (handle->node)
		handle->node->closed_ms = clock_now_ms();
	pthread_mutex_lock(&table->mutex);
	if (handle->node) {
		LIST_REMOVE(handle, node_entry);
		LIST_REMOVE(handle, entry);
	}
	return_share(table, handle->share);
	table->count--;
	pthread_cond_broadcast(&table->closed);
	pthread_mutex_unlock(&table->mutex);
	node_unref(tree, handle->node);
	free(handle->listing);
	free(handle);
}

static bool all_may_be_closing(const struct node *node)
{
	const struct handle *handle;
	LIST_FOREACH(handle, &node->handles, node_entry)
		if (!handle->flushed)
			return false;
	return !LIST_EMPTY(&node->handles);
}

void handles_await_closing(struct tree *tree, struct node *node)
{
	struct handle_table *table = &tree->handles;
	struct timespec deadline = clock_deadline(CLOCK_MONOTONIC, CLOSING_GRACE_MS);
	pthread_mutex_lock(&table->mutex);
	while (all_may_be_closing(node) &&
	       pthread_cond_clockwait(&table->closed, &table->mutex, CLOCK_MONOTONIC, &deadline) == 0)
		;
	pthread_mutex_unlock(&table->mutex);
}
