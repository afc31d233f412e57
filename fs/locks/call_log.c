#include "fs/locks/call_log.h"

#include "fs/locks/internal.h"
#include "support/log.h"

#include <inttypes.h>
#include <stdio.h>

static const char *verb_of(const struct lock_call *call)
{
	switch (call->action) {
	case CALL_LOCK:
		if (call->lock.mode == MODE_WRITE)
			return call->blocking ? "wait for a write lock" : "try for a write lock";
		return call->blocking ? "wait for a read lock" : "try for a read lock";
	case CALL_QUERY:
		return "query";
	case CALL_UNLOCK:
		return "unlock";
	default:
		return "close";
	}
}

static void format_call(const struct lock_call *call, const char *path, char *out, size_t size)
{
	char last[sizeof "-9223372036854775807"] = "EOF";
	if (call->lock.range.last != INT64_MAX)
		snprintf(last, sizeof last, "%" PRId64, call->lock.range.last);
	snprintf(out, size, "%s %s %" PRId64 "-%s on %s", call->lock.class == CLASS_FLOCK ? "flock" : "fcntl",
		 verb_of(call), call->lock.range.first, last, path ? path : "a file");
}

/* Waiting for another holder is what a blocking call is for, so that is no warning. */
void call_log_lock(struct locks *locks, struct node *node, const struct lock_call *call, pid_t thread, int result,
		   int64_t took_ms)
{
	bool is_slow = took_ms >= SLOW_CALL_MS;
	if (!is_slow && !log_shows(LEVEL_DEBUG))
		return;
	char text[LIMIT_REASON_BYTES];
	char *path = node_volume_path(locks->tree, node);
	format_call(call, path, text, sizeof text);
	free(path);
	const char *outcome = result < 0 ? strerrorname_np(-result) : "ok";
	locks->slow_calls += is_slow;
	if (is_slow)
		log_at(call->blocking ? LEVEL_INFO : LEVEL_WARNING, "slow call: %s by pid %d: %s after %.1f s", text,
		       thread, outcome, (double)took_ms / 1000);
	else
		log_debug("%s by pid %d: %s after %" PRId64 " ms", text, thread, outcome, took_ms);
}

void call_log_slow(struct locks *locks, const char *what, pid_t thread, int64_t took_ms)
{
	locks->slow_calls++;
	log_warning("slow call: %s by pid %d took %.1f s; the backing, the lock server or another host kept it waiting",
		    what, thread, (double)took_ms / 1000);
}
