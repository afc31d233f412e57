/* FUSE's lock requests, and what the other operations must tell the locks. */
#pragma once

#include "core/hash.h"
#include "fs/locks/process.h"
#include "lockclient/client.h"

#include <fuse_lowlevel.h>
#include <stdatomic.h>
#include <sys/queue.h>

#define STATUS_XATTR "system.latchfs.status"

struct filesystem;
struct handle;
struct node;

/* Embedded as `locks` in struct filesystem, node and handle. Each starts zeroed, and is private to the lock code. */

struct filesystem_locks {
	struct lock_client *client;
	struct lock_state *state;
};

/* A node has a key from its first lock call until its last handle is released. */
struct node_locks {
	atomic_uint handles;
	atomic_bool has_key;
	atomic_uint lost_marks;	 /* while not 0, its mapped pages are not written back */
	atomic_int unreported;	 /* the error of a publish that no caller was waiting for */
	atomic_llong gave_up_ms; /* when a write-back last failed for doubt */

	struct file_key *key; /* this and the rest: the lock state's mutex */
	bool onehost;
	bool stale;	 /* it is listed to have its pages dropped */
	uint64_t claims; /* lock calls that succeeded or still may */
	bool undoing;	 /* its only grant is being given back */
	LIST_HEAD(, holder) holders;
	LIST_ENTRY(node) key_entry, stale_entry;
};

struct handle_locks {
	struct sighting opener; /* a thread */
	atomic_bool lost;
	struct holder *_Atomic holder; /* NULL until the first lock call */
};

/* Starts the lock client and waits for a server. Needs only filesystem->config. Returns 0, or -errno with one line
 * in `error` and nothing to free. */
int locks_start(struct filesystem *filesystem, char error[TRANSPORT_ERROR_BYTES]);
/* Ends every wait, in the fence too, and releases every lock. Publish first, and call it while replies can still be
 * sent. Workers may still run: their lock calls and changes fail. Calling it again does nothing. */
void locks_close(struct filesystem *filesystem);
/* Once no worker runs, and locks_release has been called for every handle that was left. */
void locks_free(struct filesystem *filesystem);

/* For struct fuse_lowlevel_ops. */
void locks_getlk(fuse_req_t request, fuse_ino_t ino, struct fuse_file_info *info, struct flock *range);
void locks_setlk(fuse_req_t request, fuse_ino_t ino, struct fuse_file_info *info, struct flock *range, int sleep);
void locks_flock(fuse_req_t request, fuse_ino_t ino, struct fuse_file_info *info, int operation);

/* For each new handle of a regular file, once handle->node is set and before the reply. */
void locks_open(struct filesystem *filesystem, fuse_req_t request, struct handle *handle);
/* The last step of FLUSH: it replies, now or later. `result`, 0 or -errno, is that of the steps before. */
void locks_flush(fuse_req_t request, struct fuse_file_info *info, int result);
/* The first step of RELEASE, while the backing descriptor is open; also when the reply to an open fails. It may
 * publish, and does not reply. The handle may be freed once it returns. */
void locks_release(struct filesystem *filesystem, struct handle *handle);

/* With path keys, every rename goes through here, with no lock held. `from` and `to` are paths from the volume's
 * root. `perform` renames on the backing AND moves the nodes' names. It must first check that an earlier rename has
 * not changed the paths. Returns what it did, -EBUSY, -ENOLCK or -ENOMEM. */
int locks_rename(struct filesystem *filesystem, const struct key_rename *paths);

/* Replies to a getxattr of STATUS_XATTR. */
void locks_reply_status(fuse_req_t request, struct node *node, size_t size);
