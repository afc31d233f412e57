/* The mounted file system, as the program's start-up code sees it. */
#pragma once

#include "fs/config.h"
#include "support/marker.h"

struct filesystem;

/* Starts the lock client, waits for a server to accept it, and mounts. It starts threads, so call it after any
 * fork. `config` must outlive the file system. Returns 0, or -errno with one line in `error`. */
int filesystem_mount(const struct filesystem_config *config, struct filesystem **ret_filesystem,
		     char error[ERROR_BYTES]);

/* Serves until the mount is unmounted or filesystem_stop is called. Calls `ready` once, from any thread, when the
 * mount works. Returns 0 or -errno. */
int filesystem_serve(struct filesystem *filesystem, void (*ready)(void *context), void *context);

/* From any thread, though not from a signal handler. The program blocks SIGHUP, SIGINT and SIGTERM in every thread
 * and takes them with sigwait. */
void filesystem_stop(struct filesystem *filesystem);

/* Publishes, releases every lock, unmounts and frees. If the backing hangs, it unmounts and ends the process instead,
 * and the locks pass on after a lease. */
void filesystem_free(struct filesystem *filesystem);
