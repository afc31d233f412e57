#include "fs/locks/signal_watch.h"

#include "fs/locks/process.h"
#include "support/clock.h"

#include <errno.h>

enum { POLL_MS = 100, SLOW_POLL_MS = 1000 };

void signal_watch_begin(struct signal_watch *watch, pid_t thread, bool is_read_ahead)
{
	*watch = (struct signal_watch){ .thread = thread,
					.is_read_ahead = is_read_ahead,
					.poll_ms = clock_now_ms() + SLOW_POLL_MS };
}

bool signal_watch_is_fatal(struct signal_watch *watch)
{
	int64_t now_ms = clock_now_ms();
	bool interrupted = watch->interrupted;
	if (!interrupted && now_ms < watch->poll_ms)
		return false;
	watch->poll_ms = now_ms + (interrupted ? POLL_MS : SLOW_POLL_MS);
	if (watch->is_read_ahead && watch->thread &&
	    !process_may_be_running((struct process_id){ watch->thread, now_ms }))
		return true;
	int dying = watch->thread ? process_is_dying(watch->thread) : -ESRCH;
	return dying > 0 || (dying < 0 && interrupted);
}
