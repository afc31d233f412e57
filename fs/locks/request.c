#include "fs/locks/request.h"

#include "core/container_of.h"
#include "core/timing.h"
#include "fs/cache/kernel.h"
#include "fs/cache/overtaken.h"
#include "fs/cache/refresh.h"
#include "fs/locks/call_log.h"
#include "fs/locks/census.h"
#include "fs/locks/keys.h"
#include "fs/locks/onehost.h"
#include "fs/locks/publish.h"
#include "fs/locks/token.h"
#include "support/clock.h"
#include "support/syscall.h"

#include <assert.h>
#include <semaphore.h>

enum { SIGNAL_POLL_MS = 100 };

/* A thread that waits for a claim, in place of a reply. */
struct awaiter {
	sem_t has_result;
	int result;
	bool needs_refresh;
};

/* The reply, the submitter and a refresh each have a reference, as any of them may be the last to end. */
struct lock_request {
	struct lock_call call;
	atomic_uint references;
	struct locks *locks;
	fuse_req_t fuse;
	struct awaiter *awaiter; /* or NULL; good until the call has finished */
	struct handle *handle;	 /* the kernel keeps it until the reply, and no longer */
	uint64_t suspicions;	 /* the cache's count when the request came */
	struct publisher publisher;
	int64_t began_ms;
	atomic_bool interrupted;

	/* The submitter's, until the client has taken the call. */
	struct job publish;
	struct file_key *key;
	uint64_t owner; /* as the kernel gave it */
	int error;

	/* The client's mutex. From lock_request_admit until lock_client_refreshed, they belong to the job in hand. */
	struct refresh refresh;
	bool has_refreshed;
	int refresh_result;
	struct grant_publish {
		struct job job;
		struct node *node; /* a reference, as the caller may be answered and close the file meanwhile */
		enum publish_level level;
		int result;
	} downgrade;
	struct grant_guard {
		struct job job;
		struct token *token; /* opened for the job, as `node` is referenced above */
		struct node *node;
		int result;
	} wal;
};

/* A grant that comes on the submitter's own round trip is refreshed there too, which saves waking a thread. */
static _Thread_local struct {
	struct lock_request *request;
	bool owes_refresh;
} submitting;

static void unref(struct lock_request *request)
{
	if (--request->references > 0)
		return;
	file_key_end(request->locks, request->key);
	free(request);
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

static void reply_error(fuse_req_t fuse, enum call_action action, int result)
{
	bool is_lock_call = action != CALL_FLUSH;
	fuse_reply_err(fuse, is_lock_call && result == -ENOMEM ? ENOLCK : -result);
}

static void answer_awaiter(struct awaiter *awaiter, int result)
{
	awaiter->result = result;
	sem_post(&awaiter->has_result);
}

/* A close counts as an unlock if locks were taken through its handle. */
static bool is_unlock(const struct lock_request *request)
{
	if (request->call.action == CALL_FLUSH)
		return handle_locks_of(request->handle)->holder != NULL;
	return request->call.action == CALL_UNLOCK;
}

static void finish(struct lock_request *request, int result)
{
	const struct lock_call *call = &request->call;
	if (call->action == CALL_LOCK)
		fuse_req_interrupt_func(request->fuse, NULL, NULL); /* this waits for a callback that is running */
	if (result < 0 && request->refresh.cache)
		refresh_withdraw(&request->refresh);
	census_note_release(request->locks);
	token_note_result(handle_locks_of(request->handle)->token, call, result);
	onehost_note_result(request->handle, call, result);
	if (is_unlock(request))
		result = first_error(publish_take_error(request->locks, &request->publisher), result);
	result = first_error(request->error, result);
	if (call->action != CALL_FLUSH && handle_locks_of(request->handle)->lost)
		result = -EIO;
	if (call->action == CALL_LOCK && result == 0 && !request->awaiter)
		handle_locks_of(request->handle)->was_granted = true;
	call_log_lock(request->locks, request->handle->node, call, request->publisher.thread, result,
		      clock_now_ms() - request->began_ms);
	if (request->awaiter)
		answer_awaiter(request->awaiter, result);
	else if (result == 0 && call->action == CALL_QUERY)
		reply_found(request->fuse, call);
	else
		reply_error(request->fuse, call->action, result);
	unref(request);
}

static void on_done(struct lock_call *call)
{
	finish(CONTAINER_OF(call, struct lock_request, call), call->result);
}

/* As on Linux, a try takes no notice of a signal that the program survives. */
static void on_interrupt(fuse_req_t fuse, void *context)
{
	struct lock_request *request = context;
	if (!request->call.blocking && process_is_dying(fuse_req_ctx(fuse)->pid) <= 0)
		return;
	request->interrupted = true;
	lock_client_cancel(request->locks->client, &request->call, -EINTR);
}

static void on_refreshed(struct refresh *refresh, int result)
{
	struct lock_request *request = CONTAINER_OF(refresh, struct lock_request, refresh);
	request->has_refreshed = true;
	request->refresh_result = result;
	lock_client_refreshed(request->locks->client, &request->call);
	unref(request);
}

static void publish_for_downgrade(struct job *job)
{
	struct lock_request *request = CONTAINER_OF(job, struct lock_request, downgrade.job);
	struct locks *locks = request->locks;
	struct grant_publish *publish = &request->downgrade;
	struct lock_call stand_in = { .action = CALL_LOCK, .needs = publish->level }; /* the call is the client's */
	publish->result = publish_for_call(locks, publish->node, &stand_in, &request->publisher);
	node_unref(locks->tree, publish->node);
	lock_client_refreshed(locks->client, &request->call);
	unref(request);
}

static void guard_wal(struct job *job)
{
	struct lock_request *request = CONTAINER_OF(job, struct lock_request, wal.job);
	struct grant_guard *work = &request->wal;
	work->result = wal_guard_arm(token_wal_guard(work->token));
	token_close(request->locks, work->node, work->token);
	lock_client_refreshed(request->locks->client, &request->call);
	unref(request);
}

/* SQLite's writer must not get its lock before the guard is up; see wal_guard.h. */
static int admit_once_guarded(struct lock_request *request)
{
	struct token *token = handle_locks_of(request->handle)->token;
	const struct wal_guard *guard = token_wal_guard(token);
	if (!guard || !is_wal_write_lock(&request->call.lock) || !wal_guard_is_due(guard))
		return 0;
	if (request->wal.result < 0)
		return -EIO;
	request->references++;
	request->wal = (struct grant_guard){ .job.run = guard_wal, .token = token, .node = request->handle->node };
	token_reopen(token);
	pool_add(&request->locks->tokens.pool, &request->wal.job);
	return GRANT_NEEDS_REFRESH;
}

/* It comes after the refresh, so that as little as possible is written between it and the downgrade. */
static int admit_once_published(struct lock_request *request)
{
	struct lock_call *call = &request->call;
	if (call->published >= call->needs)
		return admit_once_guarded(request);
	call->published = call->needs;
	request->references++;
	request->downgrade = (struct grant_publish){
		.job.run = publish_for_downgrade,
		.node = request->handle->node,
		.level = call->needs,
	};
	node_ref(request->locks->tree, request->handle->node);
	pool_add(request->locks->cache->setup.pool, &request->downgrade.job);
	return GRANT_NEEDS_REFRESH;
}

/* The client keeps the deadline. If the refresh outlasts it, the grant goes back and the caller is answered, while the
 * refresh goes on by itself. */
int lock_request_admit(struct lock_call *call)
{
	struct lock_request *request = CONTAINER_OF(call, struct lock_request, call);
	struct cache *cache = request->locks->cache;
	assert(call->action == CALL_LOCK);
	if (handle_locks_of(request->handle)->lost)
		return -EIO;
	if (*request->locks->phase >= MOUNT_PUBLISHING)
		return -ENOLCK;
	if (request->downgrade.result < 0)
		return request->downgrade.result;
	if (request->refresh_result < 0) {
		bool is_backings_fault = request->refresh_result != -ENOMEM && request->refresh_result != -ENOTCONN;
		return is_backings_fault ? -EIO : -ENOLCK;
	}

	uint64_t released = request->key->suspicions;
	struct freshness need = { call->refresh, released > request->suspicions ? released : request->suspicions };
	/* Other files' grants may have begun new refreshes since its own, and chasing those might never end. */
	bool own_refresh_serves = request->has_refreshed && freshness_covers(request->refresh.need, need);
	bool does_without = request->awaiter && !request->awaiter->needs_refresh;
	if (own_refresh_serves || does_without || !refresh_is_needed(cache, request->handle, need))
		return admit_once_published(request);

	call->published = PUBLISHED_NOTHING; /* another thread's lock and write can make it a downgrade meanwhile */
	request->references++;
	refresh_prepare(&request->refresh, cache, request->handle, need, on_refreshed);
	if (submitting.request == request)
		submitting.owes_refresh = true;
	else
		pool_add(cache->setup.pool, &request->refresh.job);
	return GRANT_NEEDS_REFRESH;
}

/* One `timeout` covers a try's wait for its key, its publish and the server. */
static void start_timeout(struct lock_request *request)
{
	request->call.give_up_ms = clock_now_ms() + request->locks->config->session.timeout_ms;
}

static int64_t time_left_ms(const struct lock_call *call)
{
	return later(call->give_up_ms - clock_now_ms(), 0);
}

/* A rename of the file holds its calls back. A release waits for that as it does for a publish. */
static int await_key(struct lock_request *request)
{
	struct locks *locks = request->locks;
	struct lock_call *call = &request->call;
	struct node *node = request->handle->node;
	if (call->action > CALL_QUERY)
		return file_key_begin(locks, node, call, NEVER, &request->key);
	if (!call->blocking) {
		int r = file_key_begin(locks, node, call, time_left_ms(call), &request->key);
		return r == -EAGAIN ? -ENOLCK : r;
	}
	int r;
	while ((r = file_key_begin(locks, node, call, SIGNAL_POLL_MS, &request->key)) == -EAGAIN)
		if (request->interrupted)
			return -EINTR;
	return r;
}

static void submit(struct lock_request *request);

/* A try for a write lock publishes only if it may give up a shared flock on the way. */
static bool is_upgrading_try(const struct lock_call *call)
{
	return call->action == CALL_LOCK && call->lock.mode == MODE_WRITE && !call->blocking;
}

/* A failure stops a conversion. A release goes ahead, as the data cannot be saved, and reports it. */
static void publish_and_submit(struct job *job)
{
	struct lock_request *request = CONTAINER_OF(job, struct lock_request, publish);
	struct node *node = request->handle->node;
	struct lock_call *call = &request->call;
	int r = is_upgrading_try(call)
			? publish_within(request->locks, node, call, &request->publisher, time_left_ms(call))
			: publish_for_call(request->locks, node, call, &request->publisher);
	if (!is_upgrading_try(call))
		start_timeout(request); /* that publish had no deadline */
	if (r < 0 && call->action == CALL_LOCK) {
		finish(request, r);
		return;
	}
	request->error = first_error(request->error, r);
	submit(request);
}

static void publish_first(struct lock_request *request)
{
	file_key_end(request->locks, request->key);
	request->key = NULL;
	request->publish.run = publish_and_submit;
	if (!is_upgrading_try(&request->call) && publish_needs_kernel(request->handle->node, &request->call))
		kernel_run(request->locks->cache, &request->publish);
	else
		publish_and_submit(&request->publish);
}

static void submit(struct lock_request *request)
{
	struct locks *locks = request->locks;
	int r = await_key(request);
	if (r < 0) {
		finish(request, r);
		return;
	}
	if (request->awaiter) {
		request->call.lock.onehost = true;
		request->call.lock.coherent = false;
	}
	if (request->call.lock.class == CLASS_FCNTL)
		request->call.lock.owner = request->owner ^ node_locks_of(request->handle->node)->owner_mask;
	request->references++;
	submitting.request = request;
	submitting.owes_refresh = false;
	r = lock_client_submit(locks->client, &request->call);
	submitting.request = NULL;
	bool owes_refresh = submitting.owes_refresh;
	file_key_submitted(locks, request->key);

	if (r == CALL_NEEDS_PUBLISH)
		publish_first(request);
	else if (r != CALL_PENDING)
		finish(request, r);
	if (owes_refresh)
		kernel_run(locks->cache, &request->refresh.job);
	unref(request);
}

/* Returns false if memory is short. */
static bool start(struct locks *locks, fuse_req_t fuse, struct handle *handle, const struct lock_call *call, int error,
		  struct awaiter *awaiter)
{
	struct lock_request *request = malloc(sizeof *request);
	if (!request)
		return false;
	overtaken_await_drops(locks->cache);
	*request = (struct lock_request){
		.call = *call,
		.references = 1,
		.locks = locks,
		.fuse = fuse,
		.awaiter = awaiter,
		.handle = handle,
		.suspicions = locks->cache->suspicions,
		.publisher = publisher_of(fuse, handle, call),
		.began_ms = clock_now_ms(),
		.owner = call->lock.owner,
		.error = error,
	};
	request->call.handle = handle->id;
	request->call.uid = fuse_req_ctx(fuse)->uid;
	request->call.done = on_done;
	start_timeout(request);
	token_note_call(handle_locks_of(handle)->token);
	publish_assess(locks, handle->node, &request->call);
	if (call->action == CALL_LOCK)
		fuse_req_interrupt_func(fuse, on_interrupt, request);
	submit(request);
	return true;
}

void lock_request_start(struct locks *locks, fuse_req_t fuse, struct handle *handle, const struct lock_call *call,
			int error)
{
	if (!start(locks, fuse, handle, call, error, NULL))
		reply_error(fuse, call->action, -ENOMEM);
}

int lock_request_claim(struct locks *locks, fuse_req_t fuse, struct handle *handle, const struct lock_call *call,
		       bool needs_refresh)
{
	assert(call->action == CALL_LOCK);
	struct awaiter awaiter = { .result = -ENOLCK, .needs_refresh = needs_refresh };
	if (sem_init(&awaiter.has_result, 0, 0) < 0)
		return -errno;
	locks->cache->setup.expect_wait(locks->cache->setup.context);
	if (start(locks, fuse, handle, call, 0, &awaiter))
		while (sem_wait(&awaiter.has_result) < 0)
			; /* a stop wakes the workers with a signal */
	sem_destroy(&awaiter.has_result);
	return awaiter.result;
}
