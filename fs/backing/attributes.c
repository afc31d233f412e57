#include "fs/backing/attributes.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/sysmacros.h>

static struct timespec time_of(struct statx_timestamp time)
{
	return (struct timespec){ .tv_sec = time.tv_sec, .tv_nsec = time.tv_nsec };
}

int attributes_read(int fd, const char *name, int sync, bool with_birth, struct attributes *ret_attributes)
{
	struct statx found;
	unsigned wanted = STATX_BASIC_STATS | (with_birth ? STATX_BTIME : 0);
	if (statx(fd, name, sync | AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT, wanted, &found) < 0)
		return -errno;
	ret_attributes->stat = (struct stat){
		.st_dev = makedev(found.stx_dev_major, found.stx_dev_minor),
		.st_ino = found.stx_ino,
		.st_mode = found.stx_mode,
		.st_nlink = found.stx_nlink,
		.st_uid = found.stx_uid,
		.st_gid = found.stx_gid,
		.st_rdev = makedev(found.stx_rdev_major, found.stx_rdev_minor),
		.st_size = (off_t)found.stx_size,
		.st_blksize = found.stx_blksize,
		.st_blocks = (blkcnt_t)found.stx_blocks,
		.st_atim = time_of(found.stx_atime),
		.st_mtim = time_of(found.stx_mtime),
		.st_ctim = time_of(found.stx_ctime),
	};
	ret_attributes->birth = 0;
	if (with_birth && (found.stx_mask & STATX_BTIME))
		ret_attributes->birth = (uint64_t)found.stx_btime.tv_sec * 1000000000 + found.stx_btime.tv_nsec;
	return 0;
}

static bool times_differ(struct timespec a, struct timespec b)
{
	return a.tv_sec != b.tv_sec || a.tv_nsec != b.tv_nsec;
}

bool attributes_differ(const struct stat *a, const struct stat *b)
{
	return a->st_size != b->st_size || times_differ(a->st_mtim, b->st_mtim) || times_differ(a->st_ctim, b->st_ctim);
}
