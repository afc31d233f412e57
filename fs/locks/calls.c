/* FUSE's lock requests. A call that must wait is left with the lock client, and holds no worker. */
#include "core/container_of.h"
#include "fs/locks/holders.h"
#include "fs/locks/keys.h"
#include "fs/locks/loss.h"
#include "fs/locks/publish.h"
#include "support/clock.h"

#include <errno.h>
#include <sys/file.h>

struct lock_request {
	struct lock_call call; /* first, so that `done` can find the rest */
	struct job job;
	struct lock_state *state;
	fuse_req_t fuse;
	struct handle *handle; /* the kernel keeps it until the reply */
	struct file_key *key;
	int error; /* of an earlier step, which the reply reports though the call goes ahead */
	bool claimed, pending, interruptible;
	atomic_bool half_done; /* of a pending call's submitter and its `done`, the second one goes on */
};

static void put_key(struct lock_state *state, struct file_key *key)
{
	pthread_mutex_lock(&state->mutex);
	file_key_put(state, key);
	pthread_mutex_unlock(&state->mutex);
}

/* Publishes as much as the client asks for. A failure stops a conversion. A release goes ahead, as the data cannot
 * be saved, and leaves the failure in `*error`. `*key` is the call's reference, to put when it has ended. */
static int submit(struct lock_state *state, struct node *node, struct lock_call *call, struct file_key **key,
		  int *error)
{
	struct filesystem *filesystem = state->filesystem;
	publish_assess(filesystem, node, call);
	for (;;) {
		int result = file_key_begin(state, node, key, &call->lock.onehost);
		if (result < 0)
			return result;
		call->key = (*key)->text;
		result = lock_client_submit(filesystem->locks.client, call);
		file_key_submitted(state, *key);
		if (result != CALL_NEEDS_PUBLISH)
			return result;
		put_key(state, *key);
		*key = NULL;
		result = publish_for_call(filesystem, node, call);
		if (result < 0 && call->action == CALL_LOCK)
			return result;
		if (*error == 0)
			*error = result;
	}
}

static void count_pending(struct lock_state *state, int change)
{
	pthread_mutex_lock(&state->mutex);
	state->pending += change;
	if (state->pending == 0 && state->closed)
		pthread_cond_broadcast(&state->calls_changed);
	pthread_mutex_unlock(&state->mutex);
}

static void reply_found(fuse_req_t fuse, const struct lock_call *call)
{
	static const short types[] = { [MODE_NONE] = F_UNLCK, [MODE_READ] = F_RDLCK, [MODE_WRITE] = F_WRLCK };
	struct flock found = { .l_type = types[call->found.mode], .l_whence = SEEK_SET };
	if (call->found.mode != MODE_NONE) {
		struct range range = call->found.range;
		found.l_start = range.first;
		found.l_len = range.last == INT64_MAX ? 0 : range.last - range.first + 1;
		found.l_pid = call->found_pid;
	}
	fuse_reply_lock(fuse, &found);
}

static void reply(struct lock_request *request, int result)
{
	struct lock_state *state = request->state;
	if (request->claimed && result < 0)
		holder_drop_claim(state, request->handle->node);
	put_key(state, request->key);
	if (result == 0 && request->call.action == CALL_QUERY)
		reply_found(request->fuse, &request->call);
	else
		fuse_reply_err(request->fuse,
			       result == -ENOMEM && request->call.action != CALL_FLUSH ? ENOLCK : -result);
	if (request->pending)
		count_pending(state, -1);
	free(request);
}

static void run(struct lock_request *request);

/* An unlock would also take what the owner held before. If it may have held any, the grant stays until close. */
static void refuse_grant(struct lock_request *request)
{
	struct lock_call granted = request->call;
	bool lost = request->handle->locks.lost;
	if (!lost && granted.lock.class != CLASS_FLOCK && !holder_reserve_undo(request->state, request->handle->node)) {
		reply(request, -EIO);
		return;
	}
	request->call = (struct lock_call){
		.action = lost ? CALL_RELEASE : CALL_UNLOCK,
		.lock = granted.lock,
		.handle = granted.handle,
		.done = granted.done,
	};
	request->call.lock.mode = MODE_NONE;
	request->error = -EIO;
	request->half_done = false;
	put_key(request->state, request->key);
	request->key = NULL;
	run(request);
}

static bool is_granted(const struct lock_request *request)
{
	return request->call.action == CALL_LOCK && request->call.result == 0;
}

static bool make_grant_usable(struct lock_request *request)
{
	struct handle *handle = request->handle;
	return coherence_refresh(request->state->filesystem, handle, request->call.refresh) == 0 && !handle->locks.lost;
}

static void conclude(struct lock_request *request)
{
	int result = request->error ? request->error : request->call.result;
	if (!is_granted(request))
		reply(request, request->call.action != CALL_FLUSH && request->handle->locks.lost ? -EIO : result);
	else if (make_grant_usable(request))
		reply(request, 0);
	else
		refuse_grant(request);
}

static void conclude_job(struct job *job)
{
	conclude(CONTAINER_OF(job, struct lock_request, job));
}

static void on_interrupt(fuse_req_t fuse, void *context)
{
	struct lock_request *request = context;
	lock_client_cancel(request->state->filesystem->locks.client, &request->call, -EINTR);
}

/* It waits for a callback that is running. */
static void ignore_interrupts(struct lock_request *request)
{
	if (request->interruptible)
		fuse_req_interrupt_func(request->fuse, NULL, NULL);
	request->interruptible = false;
}

static void on_done(struct lock_call *call)
{
	struct lock_request *request = (struct lock_request *)call;
	if (!atomic_exchange(&request->half_done, true))
		return;
	ignore_interrupts(request);
	if (!is_granted(request)) {
		conclude(request);
	} else if (coherence_needs_refresh(request->state->filesystem, request->handle, call->refresh) ||
		   request->handle->locks.lost) {
		request->job.run = conclude_job;
		pool_add(&request->state->pool, &request->job);
	} else {
		reply(request, 0);
	}
}

/* Returns whether `done` has yet to come. */
static bool leave_pending(struct lock_request *request)
{
	if (!request->pending)
		count_pending(request->state, 1);
	request->pending = true;
	request->interruptible = request->call.blocking;
	if (request->interruptible)
		fuse_req_interrupt_func(request->fuse, on_interrupt, request);
	if (!atomic_exchange(&request->half_done, true))
		return true;
	ignore_interrupts(request);
	return false;
}

static void run(struct lock_request *request)
{
	int result = submit(request->state, request->handle->node, &request->call, &request->key, &request->error);
	if (result != CALL_PENDING)
		request->call.result = result;
	else if (leave_pending(request))
		return;
	conclude(request);
}

static void start(fuse_req_t fuse, struct handle *handle, const struct lock_call *call, int error)
{
	struct lock_request *request = malloc(sizeof *request);
	if (!request) {
		fuse_reply_err(fuse, call->action == CALL_FLUSH ? ENOMEM : ENOLCK);
		return;
	}
	struct lock_state *state = lock_state_of(filesystem_of(fuse));
	*request =
		(struct lock_request){ .call = *call, .state = state, .fuse = fuse, .handle = handle, .error = error };
	request->call.handle = handle->id;
	request->call.uid = fuse_req_ctx(fuse)->uid;
	request->call.done = on_done;
	if (call->action == CALL_LOCK) {
		int result = holder_claim(state, handle, call->pid, call->lock.owner);
		request->claimed = result == 0;
		if (result < 0) {
			reply(request, result);
			return;
		}
	}
	run(request);
}

/* An unlock or a close. */
static void start_release(fuse_req_t fuse, struct handle *handle, const struct lock_call *call, int error)
{
	struct filesystem *filesystem = filesystem_of(fuse);
	struct node *node = handle->node;
	if (error == 0 && node->locks.unreported)
		error = atomic_exchange(&node->locks.unreported, 0);
	if (!node->locks.has_key || (call->lock.class == CLASS_FCNTL &&
				     holder_has_successor(lock_state_of(filesystem), node, call->lock.owner)))
		fuse_reply_err(fuse, -error);
	else
		start(fuse, handle, call, error);
}

static void start_lock_call(fuse_req_t fuse, struct handle *handle, const struct lock_call *call)
{
	if (handle->locks.lost)
		fuse_reply_err(fuse, EIO);
	else if (call->action == CALL_UNLOCK)
		start_release(fuse, handle, call, 0);
	else
		start(fuse, handle, call, 0);
}

/* The kernel has made the range absolute and its length positive, or 0 for "to the end". */
static struct lock lock_of_range(const struct fuse_file_info *info, const struct flock *range)
{
	return (struct lock){
		.owner = info->lock_owner,
		.range = { range->l_start, range->l_len == 0 ? INT64_MAX : range->l_start + (range->l_len - 1) },
		.class = CLASS_FCNTL,
		.mode = range->l_type == F_WRLCK   ? MODE_WRITE
			: range->l_type == F_RDLCK ? MODE_READ
						   : MODE_NONE,
	};
}

void locks_getlk(fuse_req_t request, fuse_ino_t ino, struct fuse_file_info *info, struct flock *range)
{
	struct lock_call call = { .action = CALL_QUERY, .lock = lock_of_range(info, range) };
	start_lock_call(request, handle_of(info), &call);
}

void locks_setlk(fuse_req_t request, fuse_ino_t ino, struct fuse_file_info *info, struct flock *range, int sleep)
{
	struct lock_call call = { .lock = lock_of_range(info, range), .pid = range->l_pid };
	call.action = call.lock.mode == MODE_NONE ? CALL_UNLOCK : CALL_LOCK;
	call.blocking = sleep && call.action == CALL_LOCK;
	start_lock_call(request, handle_of(info), &call);
}

void locks_flock(fuse_req_t request, fuse_ino_t ino, struct fuse_file_info *info, int operation)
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
	start_lock_call(request, handle, &call);
}

void locks_open(struct filesystem *filesystem, fuse_req_t request, struct handle *handle)
{
	handle->locks.opener = (struct sighting){ fuse_req_ctx(request)->pid, clock_now_ms() };
	handle->node->locks.handles++;
}

void locks_flush(fuse_req_t request, struct fuse_file_info *info, int result)
{
	struct handle *handle = handle_of(info);
	if (handle->locks.lost)
		loss_note_flush(lock_state_of(filesystem_of(request)), handle->locks.holder);
	struct lock_call call = {
		.action = CALL_FLUSH,
		.lock = { .owner = info->lock_owner, .range = WHOLE_FILE, .class = CLASS_FCNTL },
	};
	/* One ENOSYS would stop the kernel from ever sending FLUSH again. */
	start_release(request, handle, &call, result == -ENOSYS ? -EIO : result);
}

static void end_half_of_release(struct holder *holder)
{
	if (!atomic_exchange(&holder->half_released, true))
		return;
	put_key(lock_state_of(holder->filesystem), holder->release_key);
	holder_free(holder);
}

static void on_released(struct lock_call *call)
{
	end_half_of_release(CONTAINER_OF(call, struct holder, release));
}

static void release_holder(struct lock_state *state, struct handle *handle, struct holder *holder)
{
	int result = 0, logged_error = 0;
	holder->release = (struct lock_call){
		.action = CALL_RELEASE,
		.lock.range = WHOLE_FILE,
		.handle = holder->id,
		.done = on_released,
	};
	if (handle->node->locks.has_key)
		result = submit(state, handle->node, &holder->release, &holder->release_key, &logged_error);
	holder_retire(state, holder);
	if (handle->locks.lost)
		loss_forget(state, holder);
	handle->locks.holder = NULL;
	if (result != CALL_PENDING)
		end_half_of_release(holder);
	end_half_of_release(holder);
}

void locks_release(struct filesystem *filesystem, struct handle *handle)
{
	struct lock_state *state = lock_state_of(filesystem);
	if (handle->locks.holder)
		release_holder(state, handle, handle->locks.holder);
	if (--handle->node->locks.handles == 0 && handle->node->locks.has_key)
		file_key_leave(state, handle->node);
}
