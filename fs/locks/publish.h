/* What must reach the shared storage before a lock may pass on. */
#pragma once

#include "fs/locks/internal.h"

/* Sets `published` to what needs no work. It reads only atomics. */
void publish_assess(struct locks *locks, struct node *node, struct lock_call *call);
/* Whether publish_for_call would write pages back, and so wait for the kernel. */
bool publish_needs_kernel(struct node *node, const struct lock_call *call);
/* Raises `published` to `needs`, even if it fails. Returns 0, or an error that is fit to answer a lock call. */
int publish_for_call(struct locks *locks, struct node *node, struct lock_call *call);
/* The same for a call that has changed nothing yet, and so may fail: it gives -ENOLCK after `patience_ms`. */
int publish_within(struct locks *locks, struct node *node, struct lock_call *call, int64_t patience_ms);

/* No caller waits for these two, so the next unlock or close of the file reports a failure. Each file's pages are
 * written back on a thread of its own. A recall, like any release, also waits for every dirty descriptor. */

/* For lock_client_hooks.start_publish. */
int publish_start_key(struct locks *locks, const char *text);
/* For lock_client_hooks.entered_doubt. */
void publish_start_doubt(struct locks *locks);
