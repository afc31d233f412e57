/* Calls from the daemon to the kernel about its own mount, and the threads that may wait for them.
 *
 * Such a call can wait for a request that a worker has yet to serve:
 *
 *   unlock   invalidates the file's pages, and waits for the dirty ones to be written back
 *   kernel   sends a WRITE for each
 *
 * If every worker waited so, none would be left for the WRITE. So only a few may, and the rest leave it to the pool.
 */
#pragma once

#include "fs/cache/cache.h"

enum { MOST_WAITING_WORKERS = 64, MOST_OVERDUE_TASKS = 8 };

/* Runs a job that waits for the kernel: on this thread while few do so, or else in the pool. */
void kernel_run(struct cache *cache, struct job *job);

/* `end` is the action's own to read. The node is kept alive for it. */
typedef void node_action(struct cache *cache, struct node *node, off_t end);
/* As kernel_run. Returns 0, or -ENOMEM with nothing done. */
int kernel_run_on(struct cache *cache, struct node *node, node_action *action, off_t end);
/* The same, but always in the pool. */
int kernel_queue_on(struct cache *cache, struct node *node, node_action *action, off_t end);
/* Runs it in the pool, and waits at most that long for its end. Returns whether that came. It does nothing if memory
 * is short, or if so many earlier ones for the file are overdue that it probably hangs. */
bool kernel_try_on(struct cache *cache, struct node *node, node_action *action, off_t end, int64_t patience_ms);

/* Around any call to the kernel. The first returns 0, or -ENOTCONN if the mount is ending; then skip the second. */
int kernel_enter(struct cache *cache);
void kernel_leave(struct cache *cache);
/* Once the mount is releasing: waits for the calls in progress. Workers must still run. */
void kernel_drain(struct cache *cache);

/* False once the connection has been aborted, as by `umount -f`. From then on the kernel drops what it should write
 * back, and invalidations still succeed. Never blocks. */
bool kernel_is_connected(const struct cache *cache);

/* Makes the kernel ask for the attributes again. Never blocks. */
void kernel_drop_attributes(struct cache *cache, struct node *node);
/* Drops the pages below `end`, or all with 0, offering dirty ones for write-back. Returns 0 or -errno. Kernel. */
int kernel_invalidate(struct cache *cache, struct node *node, off_t end);
/* The same for those in a range, which runs to the end if `length` is 0. */
int kernel_invalidate_range(struct cache *cache, struct node *node, off_t offset, off_t length);
