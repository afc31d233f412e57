/* The lock requests, which fs/locks/ answers. */
#include "fs/ops/filesystem.h"
#include "fs/ops/operations.h"

static void on_getlk(fuse_req_t request, fuse_ino_t ino, struct fuse_file_info *info, struct flock *range)
{
	locks_getlk(filesystem_of(request)->locks, request, info, range);
}

static void on_setlk(fuse_req_t request, fuse_ino_t ino, struct fuse_file_info *info, struct flock *range, int sleep)
{
	locks_setlk(filesystem_of(request)->locks, request, info, range, sleep);
}

static void on_flock(fuse_req_t request, fuse_ino_t ino, struct fuse_file_info *info, int operation)
{
	locks_flock(filesystem_of(request)->locks, request, info, operation);
}

void locking_operations(struct fuse_lowlevel_ops *operations)
{
	operations->getlk = on_getlk;
	operations->setlk = on_setlk;
	operations->flock = on_flock;
}
