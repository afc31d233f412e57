#include "fs/backing/policy.h"

#include "support/backing.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/sysmacros.h>
#include <unistd.h>

enum { REPLACEMENT_PROOFS = 2 };

static struct recipe recipe_of_family(const struct backing *backing)
{
	switch (backing->family) {
	case BACKING_LOCAL:
		/* Copying up gives a file of an overlay a new time of birth. */
		return (struct recipe){ .appends = true, .has_birth = strcmp(backing->mount.type, "overlay") != 0 };
	case BACKING_CLUSTER:
		return (struct recipe){ .appends = true };
	case BACKING_NFS:
		/* Through its cache, the client would widen a write to whole pages, over other hosts' bytes. */
		return (struct recipe){ .remote = true,
					.direct = true,
					.names_by_directory = !backing_has_option(backing, "lookupcache=none") };
	case BACKING_SSHFS:
		/* In its cache, a file and the one that replaced it would share pages. */
		return (struct recipe){ .publish = PUBLISH_BY_CLOSE,
					.remote = true,
					.direct = true,
					.appends = true,
					.sshfs = true,
					.attributes_by_open = !backing_has_option(backing, "dir_cache=no") };
	default:
		return (struct recipe){
			.publish = PUBLISH_BY_SYNC, .remote = true, .names_by_directory = true, .appends = true
		};
	}
}

struct recipe recipe_for(const struct filesystem_config *config)
{
	struct recipe recipe = recipe_of_family(config->backing);
	recipe.has_identity = config->keys == KEYS_INODE || config->backing->inodes_agree;
	return recipe;
}

struct descriptor_path descriptor_path(int fd)
{
	struct descriptor_path path;
	snprintf(path.text, sizeof path.text, "/proc/self/fd/%d", fd);
	return path;
}

int recipe_open_flags(const struct recipe *recipe, int flags)
{
	int kept = O_ACCMODE | O_SYNC | O_NOATIME | (recipe->appends ? O_APPEND : 0);
	/* The name may have become a FIFO or a terminal since it was looked up. */
	return (flags & kept) | (recipe->direct ? O_DIRECT : 0) | O_NONBLOCK | O_NOCTTY | O_CLOEXEC;
}

static bool times_differ(struct timespec a, struct timespec b)
{
	return a.tv_sec != b.tv_sec || a.tv_nsec != b.tv_nsec;
}

bool attributes_differ(const struct stat *a, const struct stat *b)
{
	return a->st_size != b->st_size || times_differ(a->st_mtim, b->st_mtim) || times_differ(a->st_ctim, b->st_ctim);
}

static struct timespec time_of(struct statx_timestamp time)
{
	return (struct timespec){ .tv_sec = time.tv_sec, .tv_nsec = time.tv_nsec };
}

static int stat_with(const struct recipe *recipe, int fd, const char *name, int sync, struct attributes *ret_attributes)
{
	struct statx found;
	unsigned wanted = STATX_BASIC_STATS | (recipe->has_birth ? STATX_BTIME : 0);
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
	ret_attributes->birth = wanted & found.stx_mask & STATX_BTIME
					? (uint64_t)found.stx_btime.tv_sec * 1000000000 + found.stx_btime.tv_nsec
					: 0;
	return 0;
}

static int open_and_close(int fd, const char *name, int access)
{
	int flags = access | O_NONBLOCK | O_NOCTTY | O_CLOEXEC;
	int file = *name ? openat(fd, name, flags | O_NOFOLLOW) : open(descriptor_path(fd).text, flags);
	return file < 0 || close(file) < 0 ? -errno : 0;
}

int recipe_stat(const struct recipe *recipe, int fd, const char *name, struct attributes *ret_attributes)
{
	int r = stat_with(recipe, fd, name, recipe->remote ? AT_STATX_FORCE_SYNC : 0, ret_attributes);
	if (r < 0 || !recipe->attributes_by_open || !S_ISREG(ret_attributes->stat.st_mode))
		return r;
	if (open_and_close(fd, name, O_RDONLY) == -EACCES)
		(void)open_and_close(fd, name, O_WRONLY); /* a failure empties the cache too */
	return stat_with(recipe, fd, name, AT_STATX_FORCE_SYNC, ret_attributes);
}

int recipe_identify(const struct recipe *recipe, int fd, struct attributes *ret_attributes)
{
	return stat_with(recipe, fd, "", AT_STATX_DONT_SYNC, ret_attributes);
}

/* On a FUSE backing, fstat asks by name. A seek to the end asks by handle, and leaves the answer in the cache. */
static int stat_by_handle(const struct recipe *recipe, int fd, struct attributes *ret_attributes)
{
	return lseek(fd, 0, SEEK_END) < 0 ? -errno : recipe_identify(recipe, fd, ret_attributes);
}

/* One file that is being written would not show two steady faces by turns. */
static bool name_and_handle_disagree(const struct recipe *recipe, int fd, const struct stat *named)
{
	struct attributes held, again;
	if (stat_by_handle(recipe, fd, &held) < 0 || !attributes_differ(&held.stat, named))
		return false;
	for (int i = 0; i < REPLACEMENT_PROOFS; i++) {
		if (recipe_stat(recipe, fd, "", &again) < 0 || !attributes_differ(&again.stat, &held.stat))
			return false;
		if (stat_by_handle(recipe, fd, &again) < 0 || attributes_differ(&again.stat, &held.stat))
			return false;
	}
	return true;
}

bool recipe_was_replaced(const struct recipe *recipe, int fd, const struct stat *attributes)
{
	struct attributes held;
	if (recipe->has_identity)
		return recipe_stat(recipe, fd, "", &held) == -ESTALE;
	return !recipe->attributes_by_open && name_and_handle_disagree(recipe, fd, attributes);
}

/* A file whose name is gone has no attributes to refresh, and can still be read. */
static int refresh_attributes(const struct recipe *recipe, int fd)
{
	struct attributes attributes;
	int r = recipe_stat(recipe, fd, "", &attributes);
	return r == -ENOENT ? 0 : r;
}

int recipe_size(const struct recipe *recipe, int fd, off_t *ret_size)
{
	struct attributes attributes;
	int r = recipe->attributes_by_open ? refresh_attributes(recipe, fd) : 0;
	if (r == 0)
		r = recipe->sshfs ? stat_by_handle(recipe, fd, &attributes) : recipe_stat(recipe, fd, "", &attributes);
	if (r == 0)
		*ret_size = attributes.stat.st_size;
	return r;
}

int recipe_refresh_names(const struct recipe *recipe, int directory_fd)
{
	struct attributes attributes;
	return recipe->names_by_directory ? recipe_stat(recipe, directory_fd, "", &attributes) : 0;
}

int recipe_refresh_file(const struct recipe *recipe, int fd)
{
	if (!recipe->remote || (recipe->direct && !recipe->sshfs))
		return 0;
	int r = refresh_attributes(recipe, fd);
	return r < 0 || recipe->direct ? r : -posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
}

int recipe_publish(const struct recipe *recipe, int fd)
{
	if (recipe->publish == PUBLISH_BY_SYNC)
		return fdatasync(fd) < 0 ? -errno : 0;
	int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	return copy < 0 || close(copy) < 0 ? -errno : 0;
}
