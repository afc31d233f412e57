/* What must reach the shared storage before a lock may pass on. */
#pragma once

#include "fs/locks/internal.h"

/* Who makes a call, which decides the failed writes that it hears of. It may outlive the request and the handle. */
struct publisher {
	uint64_t handle; /* 0 for a close, which any child that inherited the descriptor makes too */
	int32_t thread;
	uid_t uid;
	bool may_have_stored; /* the handle allows a writable mapping */
};

struct publisher publisher_of(fuse_req_t request, const struct handle *handle, const struct lock_call *call);
/* For an unlock, after its publish: the failure of any of the caller's writes, whoever published them. Returns 0, or an
 * error that is fit to answer a lock call. It never blocks. */
int publish_take_error(struct locks *locks, const struct publisher *publisher);

/* Sets `published` to what needs no work. It reads only atomics. */
void publish_assess(struct locks *locks, struct node *node, struct lock_call *call);
/* Whether publish_for_call would write pages back, and so wait for the kernel. */
bool publish_needs_kernel(struct node *node, const struct lock_call *call);
/* Raises `published` to `needs`, even if it fails. Returns as publish_take_error. With no publisher, a failure is only
 * logged, and kept for its writer. */
int publish_for_call(struct locks *locks, struct node *node, struct lock_call *call, const struct publisher *publisher);
/* The same for a call that has changed nothing yet, and so may fail: it gives -ENOLCK after `patience_ms`. */
int publish_within(struct locks *locks, struct node *node, struct lock_call *call, const struct publisher *publisher,
		   int64_t patience_ms);

/* No caller waits for these two, so a failure is kept for the writer's next call. Each file's pages are
 * written back on a thread of its own. A recall, like any release, also waits for every dirty descriptor. */

/* For lock_client_hooks.start_publish. */
int publish_start_key(struct locks *locks, const char *text);
/* For lock_client_hooks.entered_doubt. */
void publish_start_doubt(struct locks *locks);

/* Every dirty descriptor of the mount. A failure is kept for its writer, so this fails only if it could not try. */
int publish_descriptors(struct locks *locks);
