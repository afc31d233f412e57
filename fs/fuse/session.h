/* The mounted file system, as the program's start-up code sees it. */
#pragma once

#include "lockclient/client.h"
#include "support/marker.h"

#include <sys/types.h>

enum key_scheme { KEYS_AUTO, KEYS_INODE, KEYS_PATH };
enum onlost { ONLOST_HOLDER, ONLOST_MOUNT, ONLOST_KILL };

struct backing;

struct filesystem_config {
	int backing_fd;			       /* opened before mounting, so that a mount can cover its own backing */
	const char *backing_path, *mountpoint; /* absolute */
	const struct backing *backing;	       /* its type and mount options; see support/backing.h */

	const char *volume;
	const char *subdirectory; /* from the volume's root to the backing: "" or "/DIR/DIR" */
	enum key_scheme keys;	  /* never KEYS_AUTO */
	dev_t marker_device;

	enum onlost onlost;
	const char *onehost; /* globs, separated by colons */
	bool allow_other;
	const char *kernel_options; /* for libfuse's -o: fsname, subtype, ro, nosuid, allow_other and the like */

	struct session_config session;
	struct transport_config transport;
	const char *key_file; /* shown in the mount's status */
};

struct filesystem;

/* Starts the lock client, waits for a server to accept it, and mounts. It starts threads, so call it after any
 * fork. `config` must outlive the file system. Returns 0, or -errno with one line in `error`. */
int filesystem_mount(const struct filesystem_config *config, struct filesystem **ret_filesystem,
		     char error[TRANSPORT_ERROR_BYTES]);

/* Serves until the mount is unmounted or filesystem_stop is called. Calls `ready` once, from any thread, when the
 * mount works. Returns 0 or -errno. */
int filesystem_serve(struct filesystem *filesystem, void (*ready)(void *context), void *context);

/* From any thread, though not from a signal handler. The program blocks SIGHUP, SIGINT and SIGTERM in every thread
 * and takes them with sigwait. */
void filesystem_stop(struct filesystem *filesystem);

/* Publishes, unmounts, releases every lock and frees. */
void filesystem_free(struct filesystem *filesystem);
