#include "fs/backing/attributes.h"

#include "fs/backing/file_handle.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/sysmacros.h>
#include <unistd.h>

enum { SECOND_NS = 1000000000 };

static bool with_file_handles;

void attributes_add_file_handles(void)
{
	with_file_handles = true;
}

static struct timespec time_of(struct statx_timestamp time)
{
	return (struct timespec){ .tv_sec = time.tv_sec, .tv_nsec = time.tv_nsec };
}

static int read_statx(int fd, const char *name, int sync, bool with_birth, struct attributes *ret_attributes)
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
	ret_attributes->is_automount = found.stx_attributes & STATX_ATTR_AUTOMOUNT;
	ret_attributes->handle_hash = 0;
	ret_attributes->birth = 0;
	if (with_birth && (found.stx_mask & STATX_BTIME))
		ret_attributes->birth = (uint64_t)found.stx_btime.tv_sec * SECOND_NS + found.stx_btime.tv_nsec;
	return 0;
}

int attributes_read(int fd, const char *name, int sync, bool with_birth, struct attributes *ret_attributes)
{
	if (!with_file_handles)
		return read_statx(fd, name, sync, with_birth, ret_attributes);
	/* Two calls by name could meet two files. */
	int file = *name ? openat(fd, name, O_PATH | O_NOFOLLOW | O_CLOEXEC) : fd;
	if (file < 0)
		return -errno;
	int r = read_statx(file, "", sync, with_birth, ret_attributes);
	if (r == 0)
		r = file_handle_hash(file, &ret_attributes->handle_hash);
	if (*name)
		close(file);
	return r;
}

static struct statx_timestamp timestamp_of(struct timespec time)
{
	return (struct statx_timestamp){ .tv_sec = time.tv_sec, .tv_nsec = time.tv_nsec };
}

struct statx attributes_as_statx(const struct stat *attributes, uint64_t birth)
{
	return (struct statx){
		.stx_mask = STATX_BASIC_STATS | (birth ? STATX_BTIME : 0),
		.stx_ino = attributes->st_ino,
		.stx_mode = attributes->st_mode,
		.stx_nlink = attributes->st_nlink,
		.stx_uid = attributes->st_uid,
		.stx_gid = attributes->st_gid,
		.stx_rdev_major = major(attributes->st_rdev),
		.stx_rdev_minor = minor(attributes->st_rdev),
		.stx_size = attributes->st_size,
		.stx_blksize = attributes->st_blksize,
		.stx_blocks = attributes->st_blocks,
		.stx_atime = timestamp_of(attributes->st_atim),
		.stx_mtime = timestamp_of(attributes->st_mtim),
		.stx_ctime = timestamp_of(attributes->st_ctim),
		.stx_btime = { .tv_sec = (int64_t)(birth / SECOND_NS), .tv_nsec = birth % SECOND_NS },
	};
}

static bool times_differ(struct timespec a, struct timespec b)
{
	return a.tv_sec != b.tv_sec || a.tv_nsec != b.tv_nsec;
}

bool attributes_differ(const struct stat *a, const struct stat *b)
{
	return a->st_size != b->st_size || times_differ(a->st_mtim, b->st_mtim) || times_differ(a->st_ctim, b->st_ctim);
}
