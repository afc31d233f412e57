#include "fs/ops/change.h"

#include "fs/backing/credentials.h"
#include "fs/cache/coherent.h"
#include "fs/cache/gather.h"
#include "fs/cache/late_error.h"
#include "fs/ops/filesystem.h"

#include <assert.h>

/* The count rises before the fence is asked, so that a stop cannot miss a change:
 *
 *   change   raises the count, then the fence reads the phase
 *   stop     moves the phase on, then reads the count
 */
static struct locks *take_in_hand(fuse_req_t request)
{
	struct filesystem *filesystem = filesystem_of(request);
	filesystem->changes_in_hand++;
	return filesystem->locks;
}

static int end_unless_begun(fuse_req_t request, int result)
{
	if (result < 0)
		change_end(request);
	return result;
}

/* Returns 0, or the error of the process's earlier writes, on which the change may rely. `handle` may be NULL. */
static int send_gathered(struct cache *cache, pid_t thread, uid_t uid, struct handle *handle)
{
	if (!gather_has_run(cache) && !late_error_any(cache))
		return 0;
	int64_t process = late_error_writer(process_of_thread(thread), uid);
	gather_send_before_change(cache, process, thread, handle ? handle->node : NULL);
	return late_error_check_change(cache, process);
}

void change_send_gathered(fuse_req_t request, struct handle *handle)
{
	struct cache *cache = &filesystem_of(request)->cache;
	const struct fuse_ctx *caller = fuse_req_ctx(request);
	if (gather_has_run(cache))
		gather_send_before_change(cache, late_error_writer(process_of_thread(caller->pid), caller->uid),
					  caller->pid, handle->node);
}

/* The send may take long, so the fence comes after it. `node`, the file that changes, may be NULL. */
static int send_and_check(struct locks *locks, fuse_req_t request, struct handle *handle, struct node *node)
{
	const struct fuse_ctx *caller = fuse_req_ctx(request);
	int r = send_gathered(&filesystem_of(request)->cache, caller->pid, caller->uid, handle);
	if (r < 0)
		return r;
	if (node && is_coherent(node))
		return fence_check_coherent_change(locks, request, handle, node);
	return fence_check_change(locks, request, handle);
}

int change_begin_on(fuse_req_t request, struct handle *handle, struct node *node)
{
	int r = send_and_check(take_in_hand(request), request, handle, node);
	return end_unless_begun(request, r < 0 ? r : caller_assume(request));
}

int change_begin(fuse_req_t request, struct handle *handle)
{
	return change_begin_on(request, handle, NULL);
}

int change_begin_write(fuse_req_t request, struct handle *handle)
{
	/* Whether a set-group-id bit survives depends on the groups. */
	if (handle->node->privileged)
		return change_begin_on(request, handle, handle->node);
	const struct fuse_ctx *caller = fuse_req_ctx(request);
	int r = send_and_check(take_in_hand(request), request, handle, handle->node);
	return end_unless_begun(request, r < 0 ? r : caller_assume_writer(caller->uid, caller->gid));
}

int change_begin_gathered(fuse_req_t request, struct handle *handle)
{
	return end_unless_begun(request, fence_check_change(take_in_hand(request), request, handle));
}

int change_begin_writeback(fuse_req_t request, struct handle *handle)
{
	struct locks *locks = take_in_hand(request);
	/* It has no caller, so the opener of the mapped file stands in. */
	int r = send_gathered(&filesystem_of(request)->cache, handle_locks_of(handle)->opener.pid, handle->uid, handle);
	if (r == 0)
		r = fence_check_writeback(locks, handle->node);
	return end_unless_begun(request, r < 0 ? r : caller_assume_opener(handle->uid));
}

int change_begin_own(fuse_req_t request)
{
	return end_unless_begun(request, send_and_check(take_in_hand(request), request, NULL, NULL));
}

int change_prepare(fuse_req_t request)
{
	return send_and_check(filesystem_of(request)->locks, request, NULL, NULL);
}

int change_begin_now(fuse_req_t request, const struct fence_caller *caller)
{
	int r = fence_peek_change(take_in_hand(request), caller);
	return end_unless_begun(request, r < 0 ? r : caller_assume(request));
}

void change_end(fuse_req_t request)
{
	struct filesystem *filesystem = filesystem_of(request);
	caller_resume();
	assert(filesystem->changes_in_hand > 0);
	filesystem->changes_in_hand--;
}
