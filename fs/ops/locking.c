/* The lock requests, which fs/locks/ answers. */
#include "fs/locks/numbering.h"
#include "fs/ops/filesystem.h"
#include "fs/ops/operations.h"

static struct locks *locks_for(fuse_req_t request, const struct fuse_file_info *info)
{
	struct filesystem *filesystem = filesystem_of(request);
	numbering_learn(filesystem->config, handle_of(info)->node, handle_of(info)->fd);
	return filesystem->locks;
}

static void on_getlk(fuse_req_t request, fuse_ino_t ino, struct fuse_file_info *info, struct flock *range)
{
	locks_getlk(locks_for(request, info), request, info, range);
}

static void on_setlk(fuse_req_t request, fuse_ino_t ino, struct fuse_file_info *info, struct flock *range, int sleep)
{
	locks_setlk(locks_for(request, info), request, info, range, sleep);
}

static void on_flock(fuse_req_t request, fuse_ino_t ino, struct fuse_file_info *info, int operation)
{
	locks_flock(locks_for(request, info), request, info, operation);
}

void locking_operations(struct fuse_lowlevel_ops *operations)
{
	operations->getlk = on_getlk;
	operations->setlk = on_setlk;
	operations->flock = on_flock;
}
