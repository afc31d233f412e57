/* The log of calls: each lock call at the level debug, and any call that was slow. */
#pragma once

#include "fs/locks/locks.h"

enum { SLOW_CALL_MS = 5000 };

/* Before the reply. */
void call_log_lock(struct locks *locks, struct node *node, const struct lock_call *call, pid_t thread, int result,
		   int64_t took_ms);
/* `what` is the kind of call, such as "read". */
void call_log_slow(struct locks *locks, const char *what, pid_t thread, int64_t took_ms);
