#include "fs/tree/opening.h"

#include "fs/tree/kept.h"
#include "fs/tree/resolve.h"
#include "support/clock.h"

enum { LOOKUPS_BEFORE_AN_OPEN = 2 /* the first may be for a stat */, REPLY_MARGIN_MS = 1000 };

static bool saves_a_request(const struct tree *tree, fuse_req_t request, const struct node *node)
{
	const struct policy *policy = tree->setup.policy;
	bool is_anonymous = fuse_req_ctx(request)->pid == 0; /* outside the daemon's pid namespace */
	return policy->keeps_directories && S_ISREG(node->type) && !is_anonymous;
}

static struct last_lookup *slot_of(struct tree *tree, pid_t thread)
{
	return &tree->openings[(unsigned)thread % OPENING_SLOTS];
}

bool opening_note_lookup(struct tree *tree, fuse_req_t request, struct node *node, struct trust trust)
{
	if (!saves_a_request(tree, request, node))
		return true;
	struct last_lookup now = { .thread = fuse_req_ctx(request)->pid, .node = node, .lookups = 1, .trust = trust };
	pthread_mutex_lock(&tree->mutex);
	struct last_lookup *last = slot_of(tree, now.thread);
	if (last->thread == now.thread && last->was_opened) {
		now.is_expected = true;
	} else if (last->thread == now.thread && last->node == node) {
		now.lookups = last->lookups + 1;
		now.is_expected = last->is_expected && now.lookups <= LOOKUPS_BEFORE_AN_OPEN;
	}
	*last = now;
	pthread_mutex_unlock(&tree->mutex);
	return !now.is_expected;
}

void opening_note_cached(struct node *node)
{
	node->cached_ms = clock_now_ms();
}

/* Another thread can get the name cached after all, even by an earlier reply that it is slow to take:
 *
 *   thread 1   stat: looks the name up, for no time
 *   thread 2   looks it up, for a second
 *   host B     renames the file
 *   thread 1   open: finds the name cached
 */
int opening_take(struct tree *tree, fuse_req_t request, const struct node *node)
{
	if (!saves_a_request(tree, request, node))
		return 0;
	pid_t thread = fuse_req_ctx(request)->pid;
	pthread_mutex_lock(&tree->mutex);
	struct last_lookup *slot = slot_of(tree, thread);
	struct last_lookup last = *slot;
	bool follows_lookup = last.thread == thread && last.node == node && !last.was_opened;
	if (follows_lookup)
		slot->was_opened = true;
	pthread_mutex_unlock(&tree->mutex);
	bool may_be_cached = node->cached_ms > last.trust.began_ms - REPLY_MARGIN_MS;
	bool is_same_call = follows_lookup && last.is_expected && !may_be_cached;
	return is_same_call && trust_holds(tree, last.trust) ? RESOLVE_AS_KNOWN : 0;
}
