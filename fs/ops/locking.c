/* The lock requests, which fs/locks/ answers. */
#include "fs/locks/numbering.h"
#include "fs/ops/operations.h"
#include "fs/ops/path_proof.h"

#include <sys/file.h>

/* Learns what the file's key depends on. Returns NULL if it has failed the request. */
static struct locks *locks_for(fuse_req_t request, const struct fuse_file_info *info, bool is_unlock, bool is_blocking)
{
	struct filesystem *filesystem = filesystem_of(request);
	int r = is_unlock ? 0 : path_proof_require(request, handle_of(info), is_blocking);
	if (r < 0) {
		reply_status(request, r);
		return NULL;
	}
	numbering_learn(filesystem->config, handle_of(info)->node, handle_of(info)->fd);
	return filesystem->locks;
}

static void on_getlk(fuse_req_t request, fuse_ino_t ino, struct fuse_file_info *info, struct flock *range)
{
	struct locks *locks = locks_for(request, info, false, false);
	if (locks)
		locks_getlk(locks, request, info, range);
}

static void on_setlk(fuse_req_t request, fuse_ino_t ino, struct fuse_file_info *info, struct flock *range, int sleep)
{
	struct locks *locks = locks_for(request, info, range->l_type == F_UNLCK, sleep);
	if (locks)
		locks_setlk(locks, request, info, range, sleep);
}

static void on_flock(fuse_req_t request, fuse_ino_t ino, struct fuse_file_info *info, int operation)
{
	struct locks *locks = locks_for(request, info, operation & LOCK_UN, !(operation & LOCK_NB));
	if (locks)
		locks_flock(locks, request, info, operation);
}

void locking_operations(struct fuse_lowlevel_ops *operations)
{
	operations->getlk = on_getlk;
	operations->setlk = on_setlk;
	operations->flock = on_flock;
}
