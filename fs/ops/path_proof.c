#include "fs/ops/path_proof.h"

#include "core/container_of.h"
#include "core/timing.h"
#include "fs/tree/steps.h"
#include "support/clock.h"
#include "support/log.h"
#include "support/task.h"

#include <stdlib.h>
#include <unistd.h>

enum { SIGNAL_POLL_MS = 100, TURN_POLL_US = 1000 };

struct proof {
	struct task task;
	struct tree *tree;
	struct node *node; /* a reference */
	int result;
};

struct lock_caller {
	fuse_req_t request;
	bool is_blocking;
	int64_t deadline_ms;
};

static void look_for_link(struct task *task)
{
	struct proof *proof = CONTAINER_OF(task, struct proof, task);
	proof->result = steps_find_link(proof->tree, proof->node);
	if (proof->result == -ELOOP) {
		cached_node_of(proof->node)->is_below_link = true;
		char *path = node_volume_path(proof->tree, proof->node);
		log_warning("cannot lock %s, as a directory above it has become a symbolic link; open it again",
			    path ? path : "a file");
		free(path);
		node_retire(proof->tree, proof->node); /* or a later file of that path would get its mark */
	}
	cached_node_of(proof->node)->is_being_proved = false;
	node_unref(proof->tree, proof->node);
}

static bool is_needed(struct filesystem *filesystem, struct handle *handle)
{
	const struct policy *policy = &filesystem->policy;
	if (!policy->keeps_directories || !policy->asks_by_path || cached_handle_of(handle)->has_proven_path)
		return false;
	struct node *parent = node_parent(&filesystem->tree, handle->node);
	bool is_in_root = parent == filesystem->tree.root;
	node_unref(&filesystem->tree, parent);
	return !is_in_root;
}

/* Returns 0 to wait on. As on Linux, a try takes no notice of a signal that the program survives. */
static int check_patience(const struct lock_caller *caller)
{
	if (fuse_req_interrupted(caller->request)) {
		if (caller->is_blocking || process_is_dying(fuse_req_ctx(caller->request)->pid) > 0)
			return -EINTR;
	}
	bool is_stopping = filesystem_of(caller->request)->phase >= MOUNT_PUBLISHING;
	return is_stopping || clock_now_ms() >= caller->deadline_ms ? -ENOLCK : 0;
}

/* A file has one proof at a time, so one that hangs strands one thread. */
static int prove(const struct lock_caller *caller, struct node *node)
{
	struct filesystem *filesystem = filesystem_of(caller->request);
	struct proof *proof = malloc(sizeof *proof);
	if (!proof)
		return -ENOLCK;
	while (atomic_exchange(&cached_node_of(node)->is_being_proved, true)) {
		int r = check_patience(caller);
		if (r < 0) {
			free(proof);
			return r;
		}
		usleep(TURN_POLL_US);
	}
	*proof = (struct proof){ .tree = &filesystem->tree, .node = node };
	node_ref(&filesystem->tree, node);
	task_start(&proof->task, &filesystem->pool, look_for_link);
	int r = 0;
	while (r == 0 && !task_await(&proof->task, SIGNAL_POLL_MS))
		r = check_patience(caller);
	if (r == 0 && (proof->result < 0 || cached_node_of(node)->is_below_link))
		r = -ENOLCK;
	task_detach(&proof->task);
	return r;
}

int path_proof_require(fuse_req_t request, struct handle *handle, bool is_blocking)
{
	struct filesystem *filesystem = filesystem_of(request);
	if (!is_needed(filesystem, handle))
		return 0;
	const struct session_config *session = &filesystem->config->session;
	int64_t patience_ms = is_blocking ? session->maxwait_ms : session->timeout_ms;
	struct lock_caller caller = { request, is_blocking, patience_ms == 0 ? NEVER : clock_now_ms() + patience_ms };
	int r = prove(&caller, handle->node);
	if (r == 0)
		cached_handle_of(handle)->has_proven_path = true;
	return r;
}
