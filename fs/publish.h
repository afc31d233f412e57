/* What must reach the shared storage before a lock may pass on. Each function may wait for the kernel. */
#pragma once

#include "fs/lock_state.h"

/* How much needs no work. It reads only atomics. */
enum publish_level publish_level_reached(struct filesystem *filesystem, struct node *node);
/* Returns 0, or an error that is fit to answer a lock call. */
int publish_up_to(struct filesystem *filesystem, struct node *node, enum publish_level level);

/* No caller waits for these two, so the next unlock or close of the file reports a failure. */
void publish_key(struct lock_state *state, const char *text);
void publish_what_is_in_doubt(struct lock_state *state);
