/* What must reach the shared storage before a lock may pass on. Each function may wait for the kernel. */
#pragma once

#include "fs/locks/internal.h"

/* Sets `published` to what needs no work. It reads only atomics. */
void publish_assess(struct filesystem *filesystem, struct node *node, struct lock_call *call);
/* Raises `published` to `needs`, even if it fails. Returns 0, or an error that is fit to answer a lock call. */
int publish_for_call(struct filesystem *filesystem, struct node *node, struct lock_call *call);

/* No caller waits for these two, so the next unlock or close of the file reports a failure. */
void publish_key(struct lock_state *state, const char *text);
void publish_what_is_in_doubt(struct lock_state *state);
