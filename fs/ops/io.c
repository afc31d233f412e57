#include "fs/ops/io.h"

#include "fs/cache/dirty.h"
#include "fs/cache/gather.h"
#include "fs/cache/late_error.h"
#include "fs/ops/change.h"

/* A token has its own check for doubt and loss. */
int io_prepare_read(fuse_req_t request, struct handle *handle)
{
	struct filesystem *filesystem = filesystem_of(request);
	gather_send_file(&filesystem->cache, handle->node);
	int r = token_of(handle) ? 0 : fence_check_read(filesystem->locks, request, handle);
	if (r < 0)
		return r;
	return cache_before_io(&filesystem->cache, handle);
}

/* A write-back has no caller. It comes through a handle that has a writable mapping, so that one's opener stands in. */
void io_note_writer(fuse_req_t request, struct handle *handle, bool is_write_back)
{
	struct filesystem *filesystem = filesystem_of(request);
	bool may_fail_late = is_write_back || policy_writes_late(&filesystem->policy);
	int32_t thread = is_write_back ? handle_locks_of(handle)->opener.pid : fuse_req_ctx(request)->pid;
	uid_t uid = is_write_back ? handle->uid : fuse_req_ctx(request)->uid;
	if (may_fail_late && late_error_writer_changed(handle, thread))
		late_error_note_writer(&filesystem->cache, handle, late_error_writer(process_of_thread(thread), uid));
}

int io_begin_write(fuse_req_t request, struct handle *handle, bool is_write_back)
{
	io_note_writer(request, handle, is_write_back);
	int r = cache_before_io(&filesystem_of(request)->cache, handle);
	if (r < 0)
		return r;
	return is_write_back ? change_begin_writeback(request, handle) : change_begin_write(request, handle);
}

void io_end_write(fuse_req_t request, struct handle *handle, off_t end)
{
	cache_after_write(&filesystem_of(request)->cache, handle, end);
	change_end(request);
}

void reply_count(fuse_req_t request, ssize_t result)
{
	if (result < 0)
		reply_status(request, (int)result);
	else
		fuse_reply_write(request, result);
}

int io_sync(fuse_req_t request, struct handle *handle, bool data_only)
{
	struct cache *cache = &filesystem_of(request)->cache;
	change_send_gathered(request, handle);
	int synced = dirty_sync(cache, handle, data_only);
	if (dirty_publish_and_report(cache, handle) == 0)
		return synced;
	const struct fuse_ctx *caller = fuse_req_ctx(request);
	int64_t writer = late_error_writer(process_of_thread(caller->pid), caller->uid);
	return first_error(synced, late_error_take_for_fsync(cache, handle, writer));
}
