#include "fs/locks/fence.h"

#include "core/timing.h"
#include "fs/locks/holders.h"
#include "fs/locks/signal_watch.h"
#include "fs/locks/verdict.h"
#include "support/clock.h"

#include <errno.h>

enum { WRITEBACK_BURST_MS = 1000 }; /* pages come one at a time; those this close behind a failed one do not wait */

struct wait {
	struct locks *locks;
	const struct fence_subject *subject;
	int64_t deadline_ms;
	struct signal_watch signals; /* begun only for a request */
};

void fence_wake(struct locks *locks)
{
	pthread_mutex_lock(&locks->mutex);
	locks->fence_changes++;
	pthread_cond_broadcast(&locks->fence_changed);
	pthread_mutex_unlock(&locks->mutex);
}

static uint64_t count_changes(struct locks *locks)
{
	pthread_mutex_lock(&locks->mutex);
	uint64_t changes = locks->fence_changes;
	pthread_mutex_unlock(&locks->mutex);
	return changes;
}

static void sleep_unless_changed(struct locks *locks, uint64_t changes, int64_t until_ms)
{
	pthread_mutex_lock(&locks->mutex);
	if (changes == locks->fence_changes) {
		struct timespec until = clock_deadline(CLOCK_MONOTONIC, later(until_ms - clock_now_ms(), 0));
		pthread_cond_clockwait(&locks->fence_changed, &locks->mutex, CLOCK_MONOTONIC, &until);
	}
	pthread_mutex_unlock(&locks->mutex);
}

static int errno_of(enum verdict_kind kind)
{
	static const int results[] = { [VERDICT_PASS] = 0, [VERDICT_WAIT] = -EAGAIN, [VERDICT_LOST] = -EIO };
	return results[kind];
}

/* Returns 0, -EIO, -EINTR, or -EAGAIN at the deadline. */
static int await_verdict(struct wait *wait)
{
	for (;;) {
		uint64_t changes = count_changes(wait->locks);
		struct verdict verdict = verdict_for(wait->locks, wait->subject);
		if (verdict.kind != VERDICT_WAIT || clock_now_ms() >= wait->deadline_ms)
			return errno_of(verdict.kind);
		if (signal_watch_is_fatal(&wait->signals))
			return -EINTR;
		int64_t until_ms = earlier(earlier(wait->deadline_ms, verdict.again_ms), wait->signals.poll_ms);
		sleep_unless_changed(wait->locks, changes, until_ms);
	}
}

static void on_interrupt(fuse_req_t request, void *context)
{
	struct wait *wait = context;
	wait->signals.interrupted = true;
	fence_wake(wait->locks);
}

static int counted(struct locks *locks, int result)
{
	if (result == -EIO)
		locks->fenced_calls++;
	return result;
}

static int await_request(struct locks *locks, fuse_req_t request, const struct fence_subject *subject)
{
	struct wait wait = { .locks = locks, .subject = subject, .deadline_ms = NEVER };
	signal_watch_begin(&wait.signals, fuse_req_ctx(request)->pid, false);
	fuse_req_interrupt_func(request, on_interrupt, &wait);
	int result = await_verdict(&wait);
	fuse_req_interrupt_func(request, NULL, NULL);
	return result;
}

static bool any_holder(void *context, struct holder *holder)
{
	return true;
}

static bool descends_from_a_holder(struct locks *locks, const struct lineage *lineage)
{
	pthread_mutex_lock(&locks->mutex);
	bool found = holders_find_covering(locks, lineage, any_holder, NULL);
	pthread_mutex_unlock(&locks->mutex);
	return found;
}

/* A cached lineage may name an ancestor too many, so it is trusted only to show a bystander. */
static void identify(struct locks *locks, pid_t thread, struct fence_caller *caller)
{
	struct lineage *lineage = &caller->lineage;
	caller->is_known = true;
	caller->covered_by_all = locks->config->onlost == ONLOST_MOUNT;
	if (caller->covered_by_all)
		return;
	lineage_read(&locks->lineages, thread, lineage);
	if (descends_from_a_holder(locks, lineage))
		lineage_read(NULL, thread, lineage);
	/* A process whose descent cannot be read may be anyone's child. */
	caller->covered_by_all = !lineage->complete || lineage->count == 0;
}

static struct fence_subject subject_of(const struct fence_caller *caller, struct handle *handle)
{
	return (struct fence_subject){
		.handle = handle,
		.lineage = caller->covered_by_all ? NULL : &caller->lineage,
		.covered_by_all = caller->covered_by_all,
	};
}

/* The last publish has begun, and must not be followed by more to publish. */
static bool is_stopping(const struct locks *locks)
{
	return *locks->phase >= MOUNT_PUBLISHING;
}

static int await_change(struct locks *locks, fuse_req_t request, struct handle *handle)
{
	if (verdict_all_is_well(locks))
		return 0;
	struct fence_caller caller;
	identify(locks, fuse_req_ctx(request)->pid, &caller);
	struct fence_subject subject = subject_of(&caller, handle);
	return await_request(locks, request, &subject);
}

int fence_check_change(struct locks *locks, fuse_req_t request, struct handle *handle)
{
	if (is_stopping(locks))
		return -EIO;
	return counted(locks, await_change(locks, request, handle));
}

int fence_check_coherent_change(struct locks *locks, fuse_req_t request, struct handle *handle, struct node *node)
{
	if (is_stopping(locks))
		return -EIO;
	if (verdict_all_is_well(locks) && node_locks_of(node)->lost_marks == 0)
		return 0;
	struct fence_caller caller;
	identify(locks, fuse_req_ctx(request)->pid, &caller);
	struct fence_subject subject = subject_of(&caller, handle);
	subject.mapped = node;
	subject.is_publish = true;
	int64_t deadline_ms = clock_now_ms() + locks->config->session.timeout_ms;
	int result = await_verdict(&(struct wait){ .locks = locks, .subject = &subject, .deadline_ms = deadline_ms });
	return counted(locks, result < 0 ? -EIO : 0);
}

int fence_await_change(struct locks *locks, fuse_req_t request)
{
	return await_change(locks, request, NULL) == -EINTR ? -EINTR : 0;
}

bool fence_has_doubt(struct locks *locks)
{
	return !lock_client_is_safe(locks->client);
}

bool fence_would_wait(struct locks *locks, const struct fence_caller *caller)
{
	if (!caller->is_known)
		return false;
	struct fence_subject subject = subject_of(caller, NULL);
	return verdict_for(locks, &subject).kind == VERDICT_WAIT;
}

void fence_identify(struct locks *locks, fuse_req_t request, struct fence_caller *ret_caller)
{
	ret_caller->is_known = false;
	if (!verdict_all_is_well(locks))
		identify(locks, fuse_req_ctx(request)->pid, ret_caller);
}

int fence_peek_change(struct locks *locks, const struct fence_caller *caller)
{
	if (is_stopping(locks))
		return -EIO;
	if (verdict_all_is_well(locks))
		return 0;
	if (!caller->is_known)
		return -EAGAIN;
	struct fence_subject subject = subject_of(caller, NULL);
	return counted(locks, errno_of(verdict_for(locks, &subject).kind));
}

/* SQLite reads its log under a lock on the index, and others put new frames in old places once that lock has gone. */
static bool is_wal_log(struct handle *handle)
{
	return handle_locks_of(handle)->sharing == SHARING_WAL_LOG;
}

static bool has_lock_in_trouble(struct locks *locks, struct node *node)
{
	return verdict_for(locks, &(struct fence_subject){ .mapped = node }).kind != VERDICT_PASS;
}

bool fence_covers_reads(struct handle *handle)
{
	return handle_locks_of(handle)->holder || node_locks_of(handle->node)->has_key || is_wal_log(handle);
}

/* A process may lock a file through one descriptor and read it through another, as its SQLite connections do. */
int fence_check_read(struct locks *locks, fuse_req_t request, struct handle *handle)
{
	if (!fence_covers_reads(handle) || verdict_all_is_well(locks))
		return 0;
	if (is_wal_log(handle) || has_lock_in_trouble(locks, handle->node))
		return counted(locks, await_change(locks, request, handle));
	return counted(locks, await_request(locks, request, &(struct fence_subject){ .handle = handle }));
}

void fence_identify_for_later(struct locks *locks, fuse_req_t request, struct fence_caller *ret_caller)
{
	identify(locks, fuse_req_ctx(request)->pid, ret_caller);
}

/* Doubt sends them before the cut-off, unless the daemon was paused. Every change on the mount then waits behind them,
 * so the wait has an end. Their writer must not carry on without them, and so loses its locks. */
int fence_check_gathered(struct locks *locks, struct handle *handle, const struct fence_caller *writer)
{
	if (verdict_all_is_well(locks))
		return 0;
	struct fence_subject subject = subject_of(writer, handle);
	subject.is_publish = true;
	int64_t deadline_ms = clock_now_ms() + locks->config->session.timeout_ms;
	int result = await_verdict(&(struct wait){ .locks = locks, .subject = &subject, .deadline_ms = deadline_ms });
	if (result == -EAGAIN) {
		verdict_give_up(locks, &subject, "its writes could not be sent while the lock server was away");
		fence_wake(locks);
	}
	return counted(locks, result < 0 ? -EIO : 0);
}

int fence_check_writeback(struct locks *locks, struct node *node)
{
	struct node_locks *marks = node_locks_of(node);
	if (verdict_all_is_well(locks) && marks->lost_marks == 0)
		return 0;
	struct fence_subject subject = { .mapped = node,
					 .is_publish = true,
					 .covered_by_all = locks->config->onlost == ONLOST_MOUNT };
	struct wait wait = { .locks = locks, .subject = &subject, .deadline_ms = clock_now_ms() };
	bool in_burst = wait.deadline_ms - marks->gave_up_ms < WRITEBACK_BURST_MS;
	if (!in_burst)
		wait.deadline_ms += locks->config->session.timeout_ms;
	int result = await_verdict(&wait);
	if (result == -EAGAIN)
		marks->gave_up_ms = clock_now_ms();
	return counted(locks, result < 0 ? -EIO : 0);
}
