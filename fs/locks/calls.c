/* What each of FUSE's lock requests, and each close, asks of the lock client. */
#include "core/container_of.h"
#include "core/timing.h"
#include "fs/cache/late_error.h"
#include "fs/cache/overtaken.h"
#include "fs/locks/holders.h"
#include "fs/locks/keys.h"
#include "fs/locks/loss.h"
#include "fs/locks/onehost.h"
#include "fs/locks/publish.h"
#include "fs/locks/request.h"
#include "fs/locks/token.h"
#include "support/clock.h"
#include "support/syscall.h"

#include <assert.h>
#include <errno.h>
#include <sys/file.h>

/* An unlock or a close. */
static void start_release(struct locks *locks, fuse_req_t request, struct handle *handle, const struct lock_call *call,
			  int error)
{
	struct node_locks *file = node_locks_of(handle->node);
	bool has_no_locks = !file->has_key;
	bool is_fcntl = call->lock.class == CLASS_FCNTL;
	if (!has_no_locks && !(is_fcntl && holder_has_successor(locks, handle->node, call->lock.owner))) {
		lock_request_start(locks, request, handle, call, error);
		return;
	}
	struct publisher publisher = publisher_of(request, handle, call);
	if (call->action == CALL_UNLOCK)
		error = first_error(error, publish_take_error(locks, &publisher));
	fuse_reply_err(request, -error);
}

static void start_lock_call(struct locks *locks, fuse_req_t request, struct handle *handle,
			    const struct lock_call *call)
{
	if (handle_locks_of(handle)->lost) {
		fuse_reply_err(request, EIO);
		return;
	}
	if (call->action == CALL_UNLOCK) {
		start_release(locks, request, handle, call, 0);
		return;
	}
	if (call->action == CALL_LOCK && holder_note_locker(locks, handle, call->pid, call->lock.owner) < 0) {
		fuse_reply_err(request, ENOLCK);
		return;
	}
	lock_request_start(locks, request, handle, call, 0);
}

static enum lock_mode mode_of_type(short type)
{
	switch (type) {
	case F_WRLCK:
		return MODE_WRITE;
	case F_RDLCK:
		return MODE_READ;
	default:
		return MODE_NONE;
	}
}

/* The kernel has made the range absolute and its length positive, or 0 for "to the end". */
static struct lock lock_of_range(const struct fuse_file_info *info, const struct flock *range)
{
	assert(range->l_start >= 0 && range->l_len >= 0);
	return (struct lock){
		.owner = info->lock_owner,
		.range = { range->l_start, range->l_len == 0 ? INT64_MAX : range->l_start + (range->l_len - 1) },
		.class = CLASS_FCNTL,
		.mode = mode_of_type(range->l_type),
	};
}

void locks_getlk(struct locks *locks, fuse_req_t request, struct fuse_file_info *info, const struct flock *range)
{
	struct lock_call call = { .action = CALL_QUERY, .lock = lock_of_range(info, range) };
	start_lock_call(locks, request, handle_of(info), &call);
}

/* Some programs are known by the locks that they take. Returns 0 or the error for the call. */
static int prepare_for_shared_memory(struct locks *locks, fuse_req_t request, struct handle *handle,
				     const struct lock_call *call)
{
	struct wal_guard *guard = token_wal_guard(handle_locks_of(handle)->token);
	if (guard && is_wal_write_lock(&call->lock))
		return wal_guard_note_writer(guard, handle) < 0 ? -ENOLCK : 0;
	return onehost_before_call(locks, request, handle, call);
}

void locks_setlk(struct locks *locks, fuse_req_t request, struct fuse_file_info *info, const struct flock *range,
		 bool blocking)
{
	struct lock_call call = { .action = CALL_UNLOCK, .lock = lock_of_range(info, range), .pid = range->l_pid };
	if (call.lock.mode != MODE_NONE) {
		call.action = CALL_LOCK;
		call.blocking = blocking;
	}
	struct handle *handle = handle_of(info);
	int r = handle_locks_of(handle)->lost ? 0 : prepare_for_shared_memory(locks, request, handle, &call);
	if (r < 0)
		fuse_reply_err(request, -r);
	else
		start_lock_call(locks, request, handle, &call);
}

void locks_flock(struct locks *locks, fuse_req_t request, struct fuse_file_info *info, int operation)
{
	struct handle *handle = handle_of(info);
	struct lock_call call = {
		.action = CALL_UNLOCK,
		.lock = { .owner = handle->id, .range = WHOLE_FILE, .class = CLASS_FLOCK },
	};
	if (operation & (LOCK_SH | LOCK_EX)) {
		call.action = CALL_LOCK;
		call.lock.mode = operation & LOCK_EX ? MODE_WRITE : MODE_READ;
		call.blocking = !(operation & LOCK_NB);
		call.pid = process_of_thread(fuse_req_ctx(request)->pid);
	}
	start_lock_call(locks, request, handle, &call);
}

int locks_open(struct locks *locks, struct handle *handle, pid_t thread)
{
	struct handle_locks *own = handle_locks_of(handle);
	int r = token_open(locks, handle->node, handle->fd, &own->sharing, &own->token);
	if (r < 0)
		return r;
	own->opener = (struct process_id){ thread, clock_now_ms() };
	own->has_opener = true;
	node_locks_of(handle->node)->handles++;
	return 0;
}

void locks_flush(struct locks *locks, fuse_req_t request, struct fuse_file_info *info, int result)
{
	struct handle *handle = handle_of(info);
	if (handle_locks_of(handle)->lost)
		loss_note_flush(locks, handle_locks_of(handle)->holder);
	struct lock_call call = {
		.action = CALL_FLUSH,
		.lock = { .owner = info->lock_owner, .range = WHOLE_FILE, .class = CLASS_FCNTL },
	};
	if (result < 0)
		result = late_error_take_for_close(locks->cache, handle, process_of_thread(fuse_req_ctx(request)->pid));
	/* One ENOSYS would stop the kernel from ever sending FLUSH again. */
	start_release(locks, request, handle, &call, result == -ENOSYS ? -EIO : result);
}

static void end_half_of_release(struct holder *holder)
{
	if (!atomic_exchange(&holder->half_released, true))
		return;
	file_key_end(holder->locks, holder->release_key);
	free(holder);
}

static void on_released(struct lock_call *call)
{
	end_half_of_release(CONTAINER_OF(call, struct holder, release));
}

/* A RELEASE waits for a rename of its file, which may wait for a guard. Other hosts' tries must not be refused
 * meanwhile. The mark follows the locks to their new key. */
static int begin_release(struct locks *locks, struct node *node, struct holder *holder)
{
	int r = file_key_begin(locks, node, &holder->release, 0, &holder->release_key);
	if (r != -EAGAIN)
		return r;
	pthread_mutex_lock(&locks->mutex);
	struct file_key *key = node_locks_of(node)->key;
	assert(key);
	key->references++;
	pthread_mutex_unlock(&locks->mutex);
	lock_client_expect_release(locks->client, key->text, holder->id);
	file_key_end(locks, key);
	return file_key_begin(locks, node, &holder->release, NEVER, &holder->release_key);
}

/* The first submit also tells the client that the locks are going, however long the publish then takes. A failed
 * publish is logged, and has no caller to go to. Returns whether `done` will come. */
static bool submit_release(struct locks *locks, struct node *node, struct holder *holder)
{
	struct lock_call *call = &holder->release;
	*call = (struct lock_call){
		.action = CALL_RELEASE,
		.lock.range = WHOLE_FILE,
		.handle = holder->id,
		.done = on_released,
	};
	overtaken_await_drops(locks->cache);
	publish_assess(locks, node, call);
	for (;;) {
		if (begin_release(locks, node, holder) < 0)
			return false;
		int r = lock_client_submit(locks->client, call);
		file_key_submitted(locks, holder->release_key);
		if (r != CALL_NEEDS_PUBLISH)
			return r == CALL_PENDING;
		file_key_end(locks, holder->release_key);
		holder->release_key = NULL;
		(void)publish_for_call(locks, node, call, NULL);
	}
}

static void release_holder(struct locks *locks, struct handle *handle, struct holder *holder)
{
	bool is_pending = node_locks_of(handle->node)->has_key && submit_release(locks, handle->node, holder);
	holder_retire(locks, holder);
	if (handle_locks_of(handle)->lost)
		loss_forget(locks, holder);
	if (!is_pending)
		end_half_of_release(holder);
	end_half_of_release(holder);
}

void locks_release(struct locks *locks, struct handle *handle)
{
	struct holder *holder = handle_locks_of(handle)->holder;
	if (holder)
		release_holder(locks, handle, holder);
	late_error_close(locks->cache, handle);
	struct node_locks *file = node_locks_of(handle->node);
	bool was_last = --file->handles == 0;
	if (was_last && file->has_key)
		file_key_leave(locks, handle->node);
}
