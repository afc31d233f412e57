#include "fs/ops/small_write.h"

#include "fs/cache/late_error.h"
#include "fs/ops/change.h"

#include <fcntl.h>
#include <stdlib.h>

static void end_gathered(fuse_req_t request, const struct small_write *write)
{
	cache_after_write(&filesystem_of(request)->cache, write->handle, write->offset + (off_t)write->size);
	change_end(request);
}

static int extend_run(fuse_req_t request, const struct small_write *write)
{
	int r = change_begin_gathered(request, write->handle);
	if (r < 0)
		return r;
	if (!gather_extend(&filesystem_of(request)->cache, write)) {
		change_end(request);
		return 0;
	}
	end_gathered(request, write);
	return 1;
}

/* The writer's descent is read now, as whoever sends the run may not be able to; see lineage_read. */
static int begin_run(fuse_req_t request, struct small_write *write)
{
	struct filesystem *filesystem = filesystem_of(request);
	struct fence_caller *writer = malloc(sizeof *writer);
	if (!writer)
		return 0;
	write->process = late_error_writer(process_of_thread(write->thread), write->uid);
	fence_identify_for_later(filesystem->locks, request, writer);
	int r = change_begin_write(request, write->handle);
	if (r < 0) {
		free(writer);
		return r;
	}
	if (!gather_begin(&filesystem->cache, write, writer)) {
		change_end(request);
		return 0;
	}
	end_gathered(request, write);
	return 1;
}

/* See fs/locks/wal_commit.h. If the header cannot be read, each write is sent at once. */
static bool ends_wal_commit(struct cache *cache, const struct small_write *write)
{
	struct handle_locks *own = handle_locks_of(write->handle);
	if (own->sharing != SHARING_WAL_LOG)
		return false;
	char header[WAL_HEADER_BYTES];
	bool needs_header = !own->commits.frame_bytes && write->offset >= WAL_HEADER_BYTES;
	if (needs_header && cache->setup.policy->read(write->handle->fd, header, sizeof header, 0) == sizeof header)
		wal_commits_read_header(&own->commits, header);
	return wal_commits_ends_one(&own->commits, write->data, write->size, write->offset);
}

int small_write_gather(fuse_req_t request, struct small_write *write, int flags)
{
	struct filesystem *filesystem = filesystem_of(request);
	const struct fuse_ctx *caller = fuse_req_ctx(request);
	write->thread = caller->pid;
	write->uid = caller->uid;
	write->gid = caller->gid;
	bool ends_commit = ends_wal_commit(&filesystem->cache, write);
	bool wants_backing = flags & (O_SYNC | O_DSYNC | O_DIRECT);
	if (wants_backing || !gather_suits(&filesystem->cache, write) || fence_has_doubt(filesystem->locks))
		return 0;
	int r = cache_before_io(&filesystem->cache, write->handle);
	if (r == 0)
		r = extend_run(request, write);
	if (r == 0)
		r = begin_run(request, write);
	/* The publish on entering doubt may have come too early for it. */
	if (r > 0 && fence_has_doubt(filesystem->locks))
		gather_send(&filesystem->cache);
	if (r <= 0 || !ends_commit)
		return r;
	gather_send_file(&filesystem->cache, write->handle->node);
	return late_error_peek(write->handle) < 0 ? -EIO : r;
}
