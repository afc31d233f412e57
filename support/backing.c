#include "support/backing.h"

#include "support/sshfs.h"

#include <errno.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statfs.h>

/* The first match counts. */
static const struct {
	const char *types;
	enum backing_family family;
	bool inodes_agree;
} kinds[] = {
	{ "bcachefs,btrfs,ext2,ext3,ext4,f2fs,jfs,nilfs2,ntfs3,overlay,ramfs,reiserfs,rootfs,tmpfs,xfs,zfs",
	  BACKING_LOCAL, true },
	{ "exfat,msdos,vfat", BACKING_LOCAL, false },
	{ "nfs,nfs4", BACKING_NFS, true },
	/* The client can turn serverino off in mid-mount, so its numbers are not trusted. */
	{ "cifs,smb3", BACKING_CIFS, false },
	{ "ceph,gfs2,gpfs,lustre,ocfs2", BACKING_CLUSTER, true },
	{ "9p,virtiofs", BACKING_GUEST, false },
	{ "fuse.sshfs", BACKING_SSHFS, false },
	{ "fuse.gcsfuse,fuse.goofys,fuse.rclone,fuse.s3fs", BACKING_OBJECTS, false },
	{ "fuse.latchfs", BACKING_LATCHFS, false },
	{ "fuse.ceph-fuse", BACKING_FUSE, true },
};

/* The last item of a comma-separated list that is the first `length` bytes of `name`, alone or with a value. */
static const char *find_item(const char *list, const char *name, size_t length)
{
	const char *found = NULL;
	for (const char *item = list; *item; item += strcspn(item, ","), item += *item == ',')
		if (strcspn(item, "=,") == length && strncmp(item, name, length) == 0)
			found = item;
	return found;
}

bool backing_has_option(const struct backing *backing, const char *option)
{
	const char *item = find_item(backing->mount.options, option, strcspn(option, "="));
	return item && strcspn(item, ",") == strlen(option) && strncmp(item, option, strlen(option)) == 0;
}

static unsigned nfs_version_of(const struct mount_entry *mount)
{
	const char *item = find_item(mount->options, "vers", strlen("vers"));
	if (item && item[strlen("vers")] == '=')
		return (unsigned)strtoul(item + strlen("vers="), NULL, 10);
	return strcmp(mount->type, "nfs4") == 0 ? 4 : 3;
}

void backing_classify(struct backing *backing)
{
	const char *type = backing->mount.type;
	backing->family = strncmp(type, "fuse", strlen("fuse")) == 0 ? BACKING_FUSE : BACKING_UNKNOWN;
	backing->inodes_agree = false;
	for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++) {
		if (find_item(kinds[i].types, type, strlen(type))) {
			backing->family = kinds[i].family;
			backing->inodes_agree = kinds[i].inodes_agree && !backing_has_option(backing, "ino32");
			break;
		}
	}
	backing->nfs_version = backing->family == BACKING_NFS ? nfs_version_of(&backing->mount) : 0;
	backing->options_complete = backing->family != BACKING_SSHFS;
}

/* In a chroot, the table leaves out the mount that holds the root. */
static int describe_unlisted(int fd, struct mount_entry *ret_mount)
{
	static const struct {
		unsigned magic;
		const char *type;
	} magics[] = {
		{ BTRFS_SUPER_MAGIC, "btrfs" }, { EXT4_SUPER_MAGIC, "ext4" }, { OVERLAYFS_SUPER_MAGIC, "overlay" },
		{ TMPFS_MAGIC, "tmpfs" },	{ XFS_SUPER_MAGIC, "xfs" },
	};
	struct statfs status;
	if (fstatfs(fd, &status) < 0)
		return -errno;
	*ret_mount = (struct mount_entry){ .mountpoint = "/", .type = "unknown" };
	for (size_t i = 0; i < sizeof magics / sizeof *magics; i++)
		if (magics[i].magic == (unsigned)status.f_type)
			snprintf(ret_mount->type, sizeof ret_mount->type, "%s", magics[i].type);
	return 0;
}

int backing_probe(int fd, struct backing *ret_backing)
{
	int r = mountinfo_of_fd(fd, &ret_backing->mount);
	if (r == -ENOENT)
		r = describe_unlisted(fd, &ret_backing->mount);
	if (r < 0)
		return r;
	backing_classify(ret_backing);
	if (ret_backing->family == BACKING_SSHFS)
		ret_backing->options_complete = sshfs_add_options(&ret_backing->mount);
	return 0;
}

static void want_option(const struct backing *backing, const char *option, struct backing_advice *advice)
{
	size_t used = strlen(advice->options);
	if (!backing_has_option(backing, option))
		snprintf(advice->options + used, sizeof advice->options - used, "%s%s", used ? "," : "", option);
}

static void want_options(const struct backing *backing, struct backing_advice *advice)
{
	if (backing->family == BACKING_NFS && backing->nfs_version < 4)
		want_option(backing, "lookupcache=none", advice);
	if (backing->family == BACKING_SSHFS) {
		want_option(backing, "dir_cache=no", advice);
		want_option(backing, "attr_timeout=0", advice);
		want_option(backing, "entry_timeout=0", advice);
	}
}

static void advise_options(const struct backing *backing, struct backing_advice *advice)
{
	advice->fitness = backing->options_complete ? FITNESS_BAD : FITNESS_UNSURE;
	snprintf(advice->text, sizeof advice->text,
		 backing->options_complete ? "this %s mount caches names, so a lock's next holder may miss files that "
					     "another host created or removed; mount it with -o %s"
					   : "the options of this %s mount cannot be seen; make sure that it has -o %s",
		 backing->mount.type, advice->options);
}

void backing_advise(const struct backing *backing, struct backing_advice *ret_advice)
{
	*ret_advice = (struct backing_advice){ .fitness = FITNESS_GOOD };
	want_options(backing, ret_advice);
	if (ret_advice->options[0]) {
		advise_options(backing, ret_advice);
	} else if (backing->family == BACKING_OBJECTS) {
		ret_advice->fitness = FITNESS_BAD;
		snprintf(ret_advice->text, sizeof ret_advice->text,
			 "%s uploads late and has no atomic rename, so locks exclude but their next holder may see "
			 "old data; keep shared data on NFS or sshfs",
			 backing->mount.type);
	} else if (backing->family != BACKING_LOCAL && backing->family != BACKING_NFS &&
		   backing->family != BACKING_SSHFS) {
		ret_advice->fitness = FITNESS_UNSURE;
		snprintf(ret_advice->text, sizeof ret_advice->text,
			 "latchfs is not tested on a file system of type %s; mount it twice, put latchfs on each, and "
			 "run `latchctl doctor MOUNT MOUNT`",
			 backing->mount.type);
	}
}
