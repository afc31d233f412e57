/* What kind of file system holds a backing directory, and whether it can keep the promises as it is mounted. */
#pragma once

#include "support/mountinfo.h"

#include <stdbool.h>
#include <stddef.h>

enum backing_family {
	BACKING_UNKNOWN,
	BACKING_LOCAL, /* one kernel and one cache: ext4, xfs, tmpfs... */
	BACKING_NFS,
	BACKING_CIFS,
	BACKING_CLUSTER, /* keeps its clients' caches coherent by itself: Lustre, CephFS, GPFS, GFS2, OCFS2 */
	BACKING_VIRTIOFS,
	BACKING_9P,
	BACKING_SSHFS,
	BACKING_OBJECTS, /* rclone, s3fs and the like */
	BACKING_LATCHFS,
	BACKING_FUSE, /* any other */
};

struct backing {
	enum backing_family family;
	unsigned nfs_version; /* the major one; 0 unless NFS */
	bool inodes_agree;    /* every host sees the same inode number for a file */
	/* sshfs does not tell the kernel its own options. If its process is found, they are added to the mount's.
	 * Nor does virtiofsd, whose one option that matters is found by trial. */
	bool options_complete;
	bool caches_names; /* that trial's result; false unless virtiofs */
	bool ignores_case; /* false until a mount has found its marker, and tried that */
	struct mount_entry mount;
};

/* Describes the file system that `fd` is in. Returns 0 or -errno. */
int backing_probe(int fd, struct backing *ret_backing);
/* Fills in the rest from `backing->mount` alone. */
void backing_classify(struct backing *backing);

/* Whether the kernel trusts the attributes that it has of a directory on virtiofs. Returns 0 or -errno. */
int backing_caches_attributes(int fd, bool *ret_caches);
/* Whether two spellings of a name lead to one file. It tries the marker's name, and writes nothing. O_PATH will do.
 * Returns 0 or -errno: -ENOENT if there is no marker. */
int backing_ignores_case(int volume_root_fd, bool *ret_ignores);

/* Worse than `inodes_agree` being false: the numbers are known to differ between hosts. */
static inline bool backing_invents_inodes(const struct backing *backing)
{
	return backing->family == BACKING_SSHFS || backing->family == BACKING_OBJECTS;
}

/* `option` is a whole one: "nolock" or "lookupcache=none". Of several values for one name, the last counts. */
bool backing_has_option(const struct backing *backing, const char *option);

/* Whether it is an NFS mount that does not remember which names are missing. */
bool backing_forgets_missing_names(const struct backing *backing);

enum backing_fitness {
	FITNESS_GOOD,
	FITNESS_UNSURE, /* an untested type, or options that cannot be seen */
	FITNESS_BAD,	/* locks exclude, but the next holder may see stale data */
};

enum { BACKING_ADVICE_BYTES = 320 };

struct backing_advice {
	enum backing_fitness fitness;
	char options[96];		 /* the mount options to add, separated by commas; or "" */
	char text[BACKING_ADVICE_BYTES]; /* one line with the cause and the cure; "" if the fitness is good */
	const char *speedup;		 /* how a good one could be faster, or NULL */
};

void backing_advise(const struct backing *backing, struct backing_advice *ret_advice);

/* Whether a new volume should be refused there. The advice then says why. */
bool backing_is_unsafe(const struct backing *backing);
/* Whether it is a FUSE mount that refuses all users but the one who mounted it. */
bool backing_needs_allow_other(const struct backing *backing);
