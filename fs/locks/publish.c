#include "fs/locks/publish.h"

#include "core/container_of.h"
#include "fs/cache/dirty.h"
#include "fs/cache/kernel.h"
#include "fs/cache/late_error.h"
#include "fs/cache/pages.h"
#include "fs/locks/keys.h"
#include "support/log.h"
#include "support/syscall.h"

#include <fcntl.h>

/* The kernel writes mapped pages back before it sends a FLUSH. Doing it again would drop the cache, and would make
 * the close wait for any I/O on the file that is waiting in the fence. */
static bool has_pages_to_write(struct node *node, const struct lock_call *call)
{
	if (call->action == CALL_FLUSH)
		return pages_of(node)->error != 0;
	return pages_may_be_dirty(node);
}

void publish_assess(struct locks *locks, struct node *node, struct lock_call *call)
{
	if (dirty_any(locks->cache))
		call->published = PUBLISHED_NOTHING;
	else if (has_pages_to_write(node, call))
		call->published = PUBLISHED_DESCRIPTORS;
	else
		call->published = PUBLISHED_ALL;
}

/* Any other errno could be taken for an answer about the lock, as EAGAIN and ENOSYS are. */
static int fit_for_lock_call(int result)
{
	bool is_lack_of_room = result == -ENOSPC || result == -EDQUOT || result == -EFBIG;
	return is_lack_of_room ? result : -EIO;
}

static int reported(struct locks *locks, struct node *node, int result)
{
	if (result == 0)
		return 0;
	locks->failed_publishes++;
	char *path = node ? node_volume_path(locks->tree, node) : NULL;
	const char *which = node && node_locks_of(node)->has_key ? "made under the lock on" : "to";
	log_error("writes %s %s may not have reached the backing: %s", which, path ? path : "a file",
		  strerror(-result));
	free(path);
	return fit_for_lock_call(result);
}

struct publisher publisher_of(fuse_req_t request, const struct handle *handle, const struct lock_call *call)
{
	return (struct publisher){
		.handle = call->action == CALL_FLUSH ? 0 : handle->id,
		.thread = fuse_req_ctx(request)->pid,
		.uid = fuse_req_ctx(request)->uid,
		.may_have_stored = (handle->flags & O_ACCMODE) == O_RDWR,
	};
}

int publish_take_error(struct locks *locks, const struct publisher *publisher)
{
	if (!late_error_any(locks->cache))
		return 0;
	int64_t writer = late_error_writer(process_of_thread(publisher->thread), publisher->uid);
	int r = late_error_take_for_unlock(locks->cache, publisher->handle, writer);
	return r < 0 ? fit_for_lock_call(r) : 0;
}

/* The handle keeps a failure for its writer, so it is no concern of whoever set the publish off. */
static int publish_handle(void *context, struct handle *handle)
{
	struct locks *locks = context;
	reported(locks, handle->node, dirty_publish(locks->cache, handle));
	return 0;
}

/* Those of the node or, with NULL, of the mount. It fails only if it could not try. */
static int publish_handles(struct locks *locks, struct node *node)
{
	return reported(locks, node, dirty_each(locks->cache, node, publish_handle, locks));
}

int publish_descriptors(struct locks *locks)
{
	return publish_handles(locks, NULL);
}

static int publish_pages(struct locks *locks, struct node *node)
{
	return reported(locks, node, pages_write_back(locks->cache, node));
}

bool publish_needs_kernel(struct node *node, const struct lock_call *call)
{
	return call->needs == PUBLISHED_ALL && has_pages_to_write(node, call);
}

/* The pages go first, as their write-back makes a descriptor dirty. */
int publish_for_call(struct locks *locks, struct node *node, struct lock_call *call, const struct publisher *publisher)
{
	bool has_pages = has_pages_to_write(node, call);
	call->published = has_pages ? call->needs : PUBLISHED_ALL;
	int stored = has_pages && call->needs == PUBLISHED_ALL ? publish_pages(locks, node) : 0;
	int r = publish_handles(locks, NULL);
	if (!publisher)
		return r;
	/* Mappings share their pages, and the kernel does not tell whose stores a write-back holds. */
	if (publisher->may_have_stored)
		r = first_error(stored, r);
	return first_error(publish_take_error(locks, publisher), r);
}

static void publish_unattended(struct cache *cache, struct node *node, off_t unused)
{
	int r = pages_write_back(cache, node);
	node_locks_of(node)->unreported = first_error(r, dirty_publish_all(cache, NULL));
}

int publish_within(struct locks *locks, struct node *node, struct lock_call *call, const struct publisher *publisher,
		   int64_t patience_ms)
{
	if (!kernel_try_on(locks->cache, node, publish_unattended, 0, patience_ms))
		return -ENOLCK;
	int r = atomic_exchange(&node_locks_of(node)->unreported, 0);
	reported(locks, NULL, r);
	if (r == -ENOMEM)
		return -ENOLCK;
	call->published = PUBLISHED_ALL;
	return publish_take_error(locks, publisher);
}

static void publish_file(struct locks *locks, struct node *node)
{
	publish_pages(locks, node);
	publish_handles(locks, node);
}

/* For when memory is too short to tell which files need it. */
static void publish_everything(struct locks *locks)
{
	int r = pages_each(locks->cache, pages_write_back);
	reported(locks, NULL, first_error(r, dirty_publish_all(locks->cache, NULL)));
}

/* Before a delegation goes back. */

struct key_publish {
	struct job job;
	struct locks *locks;
	const char *text;
	struct node **nodes; /* references */
	size_t count;
	bool incomplete;
};

static void add_node(void *context, struct node *node)
{
	struct key_publish *publish = context;
	struct node **nodes = reallocarray(publish->nodes, publish->count + 1, sizeof *nodes);
	if (!nodes) {
		publish->incomplete = true;
		return;
	}
	node_ref(publish->locks->tree, node);
	publish->nodes = nodes;
	nodes[publish->count++] = node;
}

static void run_key_publish(struct job *job)
{
	struct key_publish *publish = CONTAINER_OF(job, struct key_publish, job);
	struct locks *locks = publish->locks;
	pthread_mutex_lock(&locks->mutex);
	file_key_each_mapped(locks, publish->text, add_node, publish);
	pthread_mutex_unlock(&locks->mutex);

	for (size_t i = 0; i < publish->count; i++) {
		publish_file(locks, publish->nodes[i]);
		node_unref(locks->tree, publish->nodes[i]);
	}
	if (publish->incomplete)
		publish_everything(locks);
	else
		publish_handles(locks, NULL);
	lock_client_published(locks->client, publish->text);
	free(publish->nodes);
	free(publish);
}

int publish_start_key(struct locks *locks, const char *text)
{
	struct key_publish *publish = malloc(sizeof *publish);
	if (!publish)
		return -ENOMEM;
	*publish = (struct key_publish){ .job.run = run_key_publish, .locks = locks, .text = text };
	pool_add(&locks->recall_pool, &publish->job);
	return 0;
}

/* On entering doubt. A file or a handle has one job at most, so one that hangs takes one thread. */

struct doubt_publish {
	struct job job;
	struct locks *locks;
	struct node *node; /* a reference to one of the two */
	struct handle *handle;
};

static void run_doubt_publish(struct job *job)
{
	struct doubt_publish *publish = CONTAINER_OF(job, struct doubt_publish, job);
	struct locks *locks = publish->locks;
	if (publish->node) {
		publish_file(locks, publish->node);
		node_locks_of(publish->node)->publishing_for_doubt = false;
		node_unref(locks->tree, publish->node);
	} else {
		publish_handle(locks, publish->handle);
		handle_locks_of(publish->handle)->publishing_for_doubt = false;
		handle_unref(locks->tree, publish->handle);
	}
	free(publish);
}

static int start_doubt_job(struct locks *locks, atomic_bool *has_job, struct node *node, struct handle *handle)
{
	if (atomic_exchange(has_job, true))
		return 0;
	struct doubt_publish *publish = malloc(sizeof *publish);
	if (!publish) {
		*has_job = false;
		return -ENOMEM;
	}
	*publish = (struct doubt_publish){ { .run = run_doubt_publish }, locks, node, handle };
	if (node)
		node_ref(locks->tree, node);
	else
		handle_ref(handle);
	pool_add(&locks->doubt_pool, &publish->job);
	return 0;
}

struct doubt_survey {
	struct locks *locks;
	int result;
};

static void start_for_node(void *context, struct node *node)
{
	struct doubt_survey *survey = context;
	int r = start_doubt_job(survey->locks, &node_locks_of(node)->publishing_for_doubt, node, NULL);
	survey->result = first_error(survey->result, r);
}

static void start_for_lock(void *context, const struct held_lock *held)
{
	struct doubt_survey *survey = context;
	pthread_mutex_lock(&survey->locks->mutex);
	file_key_each_mapped(survey->locks, held->key, start_for_node, survey);
	pthread_mutex_unlock(&survey->locks->mutex);
}

static int start_for_handle(void *locks, struct handle *handle)
{
	return start_doubt_job(locks, &handle_locks_of(handle)->publishing_for_doubt, NULL, handle);
}

/* Pages go first: their write-back is refused from the cut-off on. */
void publish_start_doubt(struct locks *locks)
{
	struct doubt_survey survey = { .locks = locks };
	lock_client_each_in_doubt(locks->client, start_for_lock, &survey);
	int r = dirty_each(locks->cache, NULL, start_for_handle, locks);
	if (survey.result < 0 || r < 0)
		publish_everything(locks);
}
