#include "support/backing.h"

#include "support/sshfs.h"

#include <errno.h>
#include <linux/magic.h>
#include <stdarg.h>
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
	/* A share may span several of the hypervisor's file systems, whose numbers repeat. */
	{ "virtiofs", BACKING_VIRTIOFS, false },
	{ "9p", BACKING_9P, false },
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

/* The kernel shows lookupcache=positive in its short form. */
bool backing_forgets_missing_names(const struct backing *backing)
{
	return backing_has_option(backing, "lookupcache=pos") || backing_has_option(backing, "lookupcache=none");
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
	backing->options_complete = backing->family != BACKING_SSHFS && backing->family != BACKING_VIRTIOFS;
	backing->caches_names = false;
	backing->ignores_case = false;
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
	if (ret_backing->family == BACKING_VIRTIOFS)
		ret_backing->options_complete = backing_caches_attributes(fd, &ret_backing->caches_names) == 0;
	return 0;
}

static void want_option(const struct backing *backing, const char *option, struct backing_advice *advice)
{
	size_t used = strlen(advice->options);
	if (!backing_has_option(backing, option))
		snprintf(advice->options + used, sizeof advice->options - used, "%s%s", used ? "," : "", option);
}

__attribute__((format(printf, 3, 4))) static void advise(struct backing_advice *advice, enum backing_fitness fitness,
							 const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	advice->fitness = fitness;
	vsnprintf(advice->text, sizeof advice->text, format, arguments);
	va_end(arguments);
}

static void advise_against_cached_names(const struct backing *backing, struct backing_advice *advice)
{
	advise(advice, FITNESS_BAD,
	       "this %s mount caches names, so a lock's next holder may miss files that another host created or "
	       "removed; mount it with -o %s",
	       backing->mount.type, advice->options);
}

/* The client trusts that a name is missing until the directory's change attribute moves. In NFSv3 that is the ctime,
 * which stands still within a tick of the server's clock. An NFSv4 client cannot tell whether its server has more. */
static void advise_nfs(const struct backing *backing, struct backing_advice *advice)
{
	if (backing_has_option(backing, "lookupcache=none"))
		advice->speedup = "with lookupcache=positive in place of lookupcache=none";
	if (backing_forgets_missing_names(backing))
		return;
	want_option(backing, "lookupcache=positive", advice);
	if (backing->nfs_version < 4)
		advise_against_cached_names(backing, advice);
	else
		advise(advice, FITNESS_UNSURE,
		       "this %s mount caches names, which is safe only if the server's file system counts changes, as "
		       "ZFS and older ext4 may not; to be sure, mount it with -o %s",
		       backing->mount.type, advice->options);
}

static void advise_sshfs(const struct backing *backing, struct backing_advice *advice)
{
	want_option(backing, "dir_cache=no", advice);
	want_option(backing, "attr_timeout=0", advice);
	if (!*advice->options) {
		if (!backing_has_option(backing, "direct_io") || backing_has_option(backing, "entry_timeout=0"))
			advice->speedup = "with direct_io, and without entry_timeout=0";
		return;
	}
	want_option(backing, "direct_io", advice);
	if (backing->options_complete)
		advise_against_cached_names(backing, advice);
	else
		advise(advice, FITNESS_UNSURE,
		       "the options of this %s mount cannot be seen; make sure that it has -o %s", backing->mount.type,
		       advice->options);
}

/* The server does not wait for a client to give up a lease to read, be it on a file or on a directory. */
static void advise_cifs(const struct backing *backing, struct backing_advice *advice)
{
	want_option(backing, "cache=none", advice);
	want_option(backing, "nolease", advice);
	want_option(backing, "nohandlecache", advice);
	if (*advice->options)
		advise(advice, FITNESS_BAD,
		       "this %s mount caches sizes and names, so a lock's next holder may miss that another host "
		       "shortened or removed a file; mount it with -o %s",
		       backing->mount.type, advice->options);
}

static void advise_virtiofs(const struct backing *backing, struct backing_advice *advice)
{
	static const char cure[] = "on the hypervisor, start virtiofsd with --cache=never (-o cache=none for QEMU's "
				   "own, <cache mode='none'/> in libvirt)";
	if (!backing->options_complete)
		advise(advice, FITNESS_UNSURE, "the cache mode of this virtiofs mount cannot be found; %s", cure);
	else if (backing->caches_names)
		advise(advice, FITNESS_BAD,
		       "this virtiofs mount caches names, so a program may open a file that another host has replaced, "
		       "and lose updates; %s",
		       cure);
}

/* Since Linux 6.4 the mode is shown as bits, in hex. */
static bool ninep_caches_metadata(const struct backing *backing)
{
	enum { CACHE_META = 0x2, CACHE_LOOSE = 0x8 };
	static const char *const modes[] = { "loose", "fscache", "cache=loose", "cache=fscache", NULL };
	for (const char *const *mode = modes; *mode; mode++)
		if (backing_has_option(backing, *mode))
			return true;
	const char *item = find_item(backing->mount.options, "cache", strlen("cache"));
	if (!item || item[strlen("cache")] != '=')
		return false;
	return strtoul(item + strlen("cache="), NULL, 16) & (CACHE_META | CACHE_LOOSE);
}

static void advise_ninep(const struct backing *backing, struct backing_advice *advice)
{
	if (!ninep_caches_metadata(backing))
		return;
	want_option(backing, "cache=none", advice);
	advise(advice, FITNESS_BAD,
	       "this 9p mount keeps names and sizes for ever, so a lock's next holder may miss what another host "
	       "wrote; in the guest, mount it with -o %s",
	       advice->options);
}

void backing_advise(const struct backing *backing, struct backing_advice *ret_advice)
{
	*ret_advice = (struct backing_advice){ .fitness = FITNESS_GOOD };
	switch (backing->family) {
	case BACKING_LOCAL:
		break;
	case BACKING_NFS:
		advise_nfs(backing, ret_advice);
		break;
	case BACKING_SSHFS:
		advise_sshfs(backing, ret_advice);
		break;
	case BACKING_CIFS:
		advise_cifs(backing, ret_advice);
		break;
	case BACKING_VIRTIOFS:
		advise_virtiofs(backing, ret_advice);
		break;
	case BACKING_9P:
		advise_ninep(backing, ret_advice);
		break;
	case BACKING_OBJECTS:
		advise(ret_advice, FITNESS_BAD,
		       "%s uploads late and has no atomic rename, so locks exclude but their next holder may see old "
		       "data; keep shared data on NFS or sshfs",
		       backing->mount.type);
		break;
	default:
		advise(ret_advice, FITNESS_UNSURE,
		       "latchfs is not tested on a file system of type %s; mount it twice, put latchfs on each, and "
		       "run "
		       "`latchctl doctor MOUNT MOUNT`",
		       backing->mount.type);
	}
}

/* On sshfs, the contents of files are fresh whatever its options. */
bool backing_is_unsafe(const struct backing *backing)
{
	struct backing_advice advice;
	backing_advise(backing, &advice);
	return advice.fitness == FITNESS_BAD && backing->family != BACKING_SSHFS;
}

bool backing_needs_allow_other(const struct backing *backing)
{
	bool is_fuse = strncmp(backing->mount.type, "fuse", strlen("fuse")) == 0;
	return is_fuse && !backing_has_option(backing, "allow_other");
}
