#include "fs/tree/opening.h"

#include "fs/backing/intent.h"
#include "fs/tree/kept.h"
#include "fs/tree/resolve.h"

#include <fcntl.h>

/* An open may be refused for these between its two requests. A second one that differs in none would fail again. */
enum { DECISIVE_FLAGS = O_ACCMODE | O_APPEND | O_DIRECTORY | O_NOATIME | O_TRUNC };

static bool saves_a_request(const struct tree *tree)
{
	return tree->setup.policy->keeps_directories && !tree->setup.policy->asks_by_path;
}

static struct opening *slot_of(struct tree *tree, pid_t thread)
{
	return &tree->openings[(unsigned)thread % OPENING_SLOTS];
}

void opening_note_lookup(struct tree *tree, fuse_req_t request, struct node *node, struct trust trust)
{
	if (!saves_a_request(tree))
		return;
	pid_t thread = fuse_req_ctx(request)->pid;
	struct intent intent = intent_of(thread);
	bool will_open = intent.kind == INTENT_OPEN && !(intent.open_flags & (O_PATH | O_EXCL));
	pthread_mutex_lock(&tree->mutex);
	*slot_of(tree, thread) = (struct opening){ thread, will_open ? node : NULL, intent.open_flags, trust };
	pthread_mutex_unlock(&tree->mutex);
}

int opening_take(struct tree *tree, fuse_req_t request, const struct node *node, int flags)
{
	if (!saves_a_request(tree))
		return 0;
	pid_t thread = fuse_req_ctx(request)->pid;
	pthread_mutex_lock(&tree->mutex);
	struct opening opening = *slot_of(tree, thread);
	*slot_of(tree, thread) = (struct opening){ 0 };
	pthread_mutex_unlock(&tree->mutex);
	bool is_same_call = opening.thread == thread && opening.node == node;
	bool has_same_flags = ((opening.flags ^ flags) & DECISIVE_FLAGS) == 0;
	return is_same_call && has_same_flags && trust_holds(tree, opening.trust) ? RESOLVE_AS_KNOWN : 0;
}
