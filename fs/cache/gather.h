/* On NFS each write waits for the server, so small ones are gathered here, and sent together within write_delay.
 *
 * The mount has one run at most: bytes that one thread wrote back to back through one handle. It is sent before any
 * other change to any file. So the backing always has a prefix of what a holder has done, which is what makes a journal
 * protect its database. It also passes the fence when it is sent, as the NFS client's own cache could not. */
#pragma once

#include "fs/cache/cache.h"

struct small_write {
	struct handle *handle;
	const char *data;
	size_t size;
	off_t offset; /* for an append, where the kernel expects it; the true end is found when it is sent */
	bool is_append;
	int64_t process; /* see late_error_writer; only gather_begin reads it */
	pid_t thread;
	uid_t uid;
	gid_t gid;
};

/* These three never wait for the backing. The caller of the last two has passed the fence. */

/* Whether it is worth trying. */
bool gather_suits(struct cache *cache, const struct small_write *write);
/* Each returns whether it has taken the write. The second takes over `writer`, from malloc, either way. */
bool gather_extend(struct cache *cache, const struct small_write *write);
bool gather_begin(struct cache *cache, const struct small_write *write, struct fence_caller *writer);

/* The file that has a run, with a reference, or NULL. */
struct node *gather_file(struct cache *cache);

/* The rest return once what was gathered before the call has been sent, or refused. The handle keeps a failure for its
 * writer; see late_error.h. With nothing gathered they read one atomic. Hold no lock, and assume no caller. */

void gather_send(struct cache *cache);
/* Only if the run is that file's: before it is read or its attributes are. */
void gather_send_file(struct cache *cache, const struct node *node);
/* Before a change or an fsync. A run that hangs must not stop the whole mount, so if it is neither that process's nor
 * that file's, the wait ends `timeout` after the first such began. `node` may be NULL. */
void gather_send_before_change(struct cache *cache, int64_t process, pid_t thread, const struct node *node);
/* It reads one atomic. */
bool gather_has_run(struct cache *cache);

/* Once the pool has stopped and every handle has been published. */
void gather_free(struct cache *cache);
