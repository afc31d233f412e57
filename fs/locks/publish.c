#include "fs/locks/publish.h"

#include "fs/locks/keys.h"
#include "support/log.h"

#include <errno.h>

/* Nodes that may have dirty pages, each with a reference. */
struct node_set {
	struct lock_state *state;
	struct node **nodes;
	size_t count;
	bool incomplete;
};

/* The kernel writes mapped pages back before it sends a FLUSH. Doing it again would drop the cache, and would make
 * the close wait for any I/O on the file that is waiting in the fence. */
static bool has_pages_to_write(struct node *node, const struct lock_call *call)
{
	return call->action == CALL_FLUSH ? node->pages.error != 0 : coherence_may_have_dirty_pages(node);
}

void publish_assess(struct filesystem *filesystem, struct node *node, struct lock_call *call)
{
	if (coherence_has_dirty_descriptors(filesystem))
		call->published = PUBLISHED_NOTHING;
	else
		call->published = has_pages_to_write(node, call) ? PUBLISHED_DESCRIPTORS : PUBLISHED_ALL;
}

/* Any other errno could be taken for an answer about the lock, as EAGAIN and ENOSYS are. */
static int reported(struct filesystem *filesystem, struct node *node, int result)
{
	if (result == 0)
		return 0;
	lock_state_of(filesystem)->failed_publishes++;
	char *path = node ? node_volume_path(filesystem, node) : NULL;
	log_error("writes made under the lock on %s may not have reached the backing: %s", path ? path : "a file",
		  strerror(-result));
	free(path);
	return result == -ENOSPC || result == -EDQUOT || result == -EFBIG ? result : -EIO;
}

int publish_for_call(struct filesystem *filesystem, struct node *node, struct lock_call *call)
{
	bool has_pages = has_pages_to_write(node, call);
	call->published = has_pages ? call->needs : PUBLISHED_ALL;
	return reported(filesystem, node,
			has_pages && call->needs == PUBLISHED_ALL ? coherence_publish_node(filesystem, node)
								  : coherence_publish_descriptors(filesystem));
}

static void add_node(void *context, struct node *node)
{
	struct node_set *set = context;
	for (size_t i = 0; i < set->count; i++)
		if (set->nodes[i] == node)
			return;
	struct node **nodes = reallocarray(set->nodes, set->count + 1, sizeof *nodes);
	if (!nodes) {
		set->incomplete = true;
		return;
	}
	node_ref(set->state->filesystem, node);
	set->nodes = nodes;
	nodes[set->count++] = node;
}

static void add_key(void *context, const struct held_lock *held)
{
	struct node_set *set = context;
	pthread_mutex_lock(&set->state->mutex);
	file_key_each_mapped(set->state, held->key, add_node, set);
	pthread_mutex_unlock(&set->state->mutex);
}

/* A descriptor keeps its own error, for its close or fsync. */
static void publish_set(struct node_set *set)
{
	struct filesystem *filesystem = set->state->filesystem;
	reported(filesystem, NULL, coherence_publish_descriptors(filesystem));
	for (size_t i = 0; i < set->count; i++) {
		int result = reported(filesystem, set->nodes[i], coherence_publish_node(filesystem, set->nodes[i]));
		if (result < 0)
			set->nodes[i]->locks.unreported = result;
		node_unref(filesystem, set->nodes[i]);
	}
	if (set->incomplete)
		reported(filesystem, NULL, coherence_publish_everything(filesystem));
	free(set->nodes);
}

void publish_key(struct lock_state *state, const char *text)
{
	struct node_set set = { .state = state };
	add_key(&set, &(struct held_lock){ .key = text });
	publish_set(&set);
}

void publish_what_is_in_doubt(struct lock_state *state)
{
	struct node_set set = { .state = state };
	lock_client_each_in_doubt(state->filesystem->locks.client, add_key, &set);
	publish_set(&set);
}
