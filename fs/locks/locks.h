/* FUSE's lock requests, and what the other operations must tell the locks. */
#pragma once

#include "fs/cache/cache.h"
#include "fs/health/health.h"
#include "fs/locks/process.h"
#include "fs/locks/sharing.h"
#include "fs/locks/wal_commit.h"

#define STATUS_XATTR "system.latchfs.status"

struct key_move;
struct locks;
struct token;

/* Every node of the tree is one of these. It has a key from its first lock call until its last handle is released. */
struct locked_node {
	struct cached_node cached;
	struct node_locks {
		atomic_uint handles;
		atomic_bool has_key;
		atomic_ullong owner_mask; /* for its fcntl owners; set with its first key */
		atomic_uint lost_marks;	  /* while not 0, its mapped pages are not written back */
		atomic_int unreported;	  /* publish_within's result, on its way to the caller */
		atomic_llong gave_up_ms;  /* when a write-back last failed for doubt */
		atomic_bool publishing_for_doubt;
		atomic_ullong noted;	  /* see changes.c */
		atomic_llong reported_ms; /* see unordered.c */

		struct token *token;  /* NULL unless the file is coherent; both: the tokens' mutex */
		unsigned plain_opens; /* with no token */

		struct file_key *key; /* this and the rest: the locks' mutex */
		bool onehost;
		int32_t incarnation; /* see struct lock */
		bool stale;	     /* it is listed to have its pages dropped */
		LIST_HEAD(, holder) holders;
		LIST_ENTRY(locked_node) key_entry, stale_entry;
	} locks;
};

/* What came of the last call for a write lock on a file's first byte alone. */
enum first_byte { FIRST_BYTE_UNASKED, FIRST_BYTE_TAKEN, FIRST_BYTE_HELD_HERE, FIRST_BYTE_OUT_OF_REACH };

/* Every handle of the tree is one of these. */
struct locked_handle {
	struct cached_handle cached;
	struct handle_locks {
		struct process_id opener; /* a thread; constant, like the next two */
		enum sharing sharing;
		struct token *token;		    /* NULL unless the file is coherent */
		struct wal_commits commits;	    /* with SHARING_WAL_LOG */
		_Atomic enum first_byte first_byte; /* this and the next: see onehost.c */
		atomic_bool has_checked_header;
		atomic_bool has_opener;	 /* set after that */
		atomic_bool was_granted; /* a lock has been, at some time */
		atomic_bool lost;
		atomic_bool publishing_for_doubt;
		struct holder *_Atomic holder; /* NULL until the first lock call */

		/* Of a directory; the open directories' mutex. */
		struct {
			bool is_counted; /* a lock of `locker` has been */
			int32_t locker;
			LIST_ENTRY(locked_handle) entry;
		} directory;
	} locks;
};

static inline struct node_locks *node_locks_of(struct node *node)
{
	return &((struct locked_node *)node)->locks;
}

static inline struct handle_locks *handle_locks_of(struct handle *handle)
{
	return &((struct locked_handle *)handle)->locks;
}

struct locks_setup {
	struct cache *cache;
	struct health *health;
	/* Whether paths no longer lead to this mount. It may block, and is asked only while there are holders. */
	bool (*is_detached)(void *context);
	void *context;
};

/* Starts the lock client and waits for a server. Returns 0, or -errno with one line in `error` and nothing to free. */
int locks_start(const struct locks_setup *setup, struct locks **ret_locks, char error[ERROR_BYTES]);
/* Once the mount is releasing, and while replies can still be sent: ends every wait, and releases every lock. */
void locks_close(struct locks *locks);
/* Once it is closed and no worker runs: waits for its own jobs. */
void locks_finish_jobs(struct locks *locks);
/* Once the cache's pool has stopped too, and locks_release has been called for every handle that was left. */
void locks_free(struct locks *locks);

struct lock_client *locks_client(const struct locks *locks);

/* These reply, now or later. */
void locks_getlk(struct locks *locks, fuse_req_t request, struct fuse_file_info *info, const struct flock *range);
void locks_setlk(struct locks *locks, fuse_req_t request, struct fuse_file_info *info, const struct flock *range,
		 bool blocking);
void locks_flock(struct locks *locks, fuse_req_t request, struct fuse_file_info *info, int operation);
/* The last step of FLUSH. `result`, 0 or -errno, is that of the handle's publish, which only a writer gets. */
void locks_flush(struct locks *locks, fuse_req_t request, struct fuse_file_info *info, int result);
/* For a getxattr of STATUS_XATTR. It waits for a check of the backing. */
void locks_reply_status(struct locks *locks, fuse_req_t request, struct node *node, size_t size);

/* For each new handle of a regular file, once it is attached and before the cache hears of it. `thread` has opened it.
 * Returns as token_open does; after 0, locks_release and then token_close must follow. */
int locks_open(struct locks *locks, struct handle *handle, pid_t thread);
/* The first step of RELEASE, while the backing descriptor is open; also when the reply to an open fails. It may
 * publish. Kernel, if the file's pages may be dirty. */
void locks_release(struct locks *locks, struct handle *handle);

/* For struct cache_setup. */
uint64_t locks_hash_file(struct locks *locks, struct node *node);
/* These two come after a change to the backing, and before its reply. They do not block. Hold no lock of the tree's,
 * the cache's or the locks'. */
void locks_note_changed_file(struct locks *locks, struct node *node);
/* The name no longer leads to the file that it did. `moves_tree`: a directory has been renamed from there. */
void locks_note_lost_name(struct locks *locks, struct node *parent, const char *name, bool moves_tree);

/* A rename on a volume with path keys. */
struct path_rename {
	const char *from, *to; /* from the volume's root */
	bool directory;	       /* either name is one */
	bool exchange;
	/* Renames on the backing AND moves the nodes' names. It must first check that an earlier rename has not changed
	 * the paths, and last that locks_rename_is_guarded. */
	int (*perform)(void *context, const struct key_move *move);
	void *context;
};

/* Call it with no lock held. Returns what `perform` did, -EBUSY, -ENOLCK or -ENOMEM. */
int locks_rename(struct locks *locks, const struct path_rename *rename);
/* Whether other hosts are still kept off the names. */
bool locks_rename_is_guarded(const struct key_move *move);
