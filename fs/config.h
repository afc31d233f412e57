/* What every layer of a mount may read: its settings, and how far it has got in stopping. */
#pragma once

#include "lockclient/client.h"

#include <sys/types.h>

enum key_scheme { KEYS_AUTO, KEYS_INODE, KEYS_PATH };
enum onlost { ONLOST_HOLDER, ONLOST_MOUNT, ONLOST_KILL };

struct backing;
struct backing_root;
struct found_marker;
struct remount_reply;
struct remount_request;

/* Constant once the mount has started, but for what a remount changes: the atomic fields, here and in `session` and
 * `transport`, and the session's servers. What those have pointed to stays until the mount has ended. */
struct filesystem_config {
	struct backing_root *root;	       /* see fs/backing/root.h */
	const char *backing_path, *mountpoint; /* absolute */
	const char *given_device;	       /* "/dev/fd/N" if another program has mounted, or NULL */
	const struct backing *backing;	       /* its type and mount options; see support/backing.h */

	const struct found_marker *marker; /* as it was when the mount began */
	const char *volume;
	const char *subdirectory; /* from the volume's root to the backing: "" or "/DIR/DIR" */
	enum key_scheme keys;	  /* never KEYS_AUTO */
	dev_t marker_device;

	int64_t attr_timeout_ms;	/* how old attributes and removed names may be outside a lock; may be 0 */
	_Atomic int64_t write_delay_ms; /* how long small writes may be gathered; 0 for not at all */
	int64_t cache_files;		/* how many the kernel may remember */

	enum onlost onlost;
	const char *onehost, *coherent; /* globs, separated by colons */
	bool onehost_is_given;		/* and so wins over `coherent` */
	bool allow_other, noatime, nosymfollow;
	bool syncs_directories; /* dirsync or sync */
	bool logs_to_syslog;
	const char *kernel_options; /* for libfuse's -o: fsname, subtype, ro, nosuid, allow_other and the like */

	int64_t connect_wait_ms;     /* for a server to accept the session, before mounting */
	bool connects_in_background; /* it mounts even if none has by then */
	struct session_config session;
	struct transport_config transport;

	/* For the mount's status. */
	const char *_Atomic key_file;
	const char *const *_Atomic server_names; /* ends in NULL */

	/* Serves a remount from somebody who may ask for one. It may block; see fs/ops/reconfigure.h. */
	void (*remount)(void *context, struct lock_client *client, const struct remount_request *request,
			struct remount_reply *ret_reply);
	void *remount_context;
};

/* Whether a file can have several paths that differ only in case, and so several nodes. */
static inline bool config_has_spellings(const struct filesystem_config *config)
{
	return config->session.introduction.ignores_case;
}

/* A mount goes through these in order, and what one forbids stays forbidden. Only fs/fuse/ moves it on. */
enum mount_phase {
	MOUNT_SERVING,
	MOUNT_PUBLISHING, /* changes fail, the fence no longer waits, and mapped pages are written back */
	MOUNT_RELEASING,  /* write-back fails too, the kernel is told nothing more, and the locks go */
	MOUNT_ENDING,	  /* the workers end */
};

typedef _Atomic enum mount_phase atomic_mount_phase;
