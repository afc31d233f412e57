/* What the kernel has cached of the mount, and what it takes to keep that right. docs/architecture.md gives the
 * account; each part of this state belongs to the file that is named after it.
 *
 * Functions marked "kernel" wait for other requests of this mount: reads, writes, and whatever is in progress in a
 * directory. So hold no lock across them, and on a worker call them only through kernel_run.
 */
#pragma once

#include "fs/cache/stamp.h"
#include "fs/tree/handle.h"
#include "support/pool.h"

struct fence_caller;

struct cache_setup {
	const struct filesystem_config *config;
	const struct policy *policy;
	const atomic_mount_phase *phase;
	struct tree *tree;
	struct pool *pool;
	/* The calling thread is about to wait for a request to be served. */
	void (*expect_wait)(void *context);
	/* The hash of the key by which other hosts' notices name the file, or 0 if that is not known. */
	uint64_t (*hash_file)(void *context, struct node *node);
	/* A change to the file has been made, or has been published. */
	void (*changed)(void *context, struct node *node);
	/* Whether writes that were gathered earlier may be sent now: 0 or -EIO. Its wait has an end. */
	int (*check_fence)(void *context, struct handle *handle, const struct fence_caller *writer);
	void *context;
};

/* A point in two rising counts. Caches have reached it once a refresh has begun after it, and has ended. */
struct freshness {
	uint64_t grants;     /* the lock client's count of stale grants */
	uint64_t suspicions; /* writes on this host that may have left wrong bytes in the kernel's cache */
};

/* During a scan of many files, the kernel may cache each only briefly, so that a refresh has few to revoke. */
enum cache_term { TERM_FULL, TERM_BRIEF, TERMS };
enum { REVALIDATION_SLOTS = 251, WATCHED_APPENDERS = 8 };
enum { KNOWN_WRITERS = 4, NOTICE_BUCKETS = 4096, ACCESS_SLOTS = 509 };

struct cache {
	struct cache_setup setup; /* constant */
	atomic_ullong generation; /* rises as a refresh begins; what was learnt in an older one may be stale */
	atomic_ullong suspicions; /* see struct freshness */

	struct cache_kernel {
		struct fuse_session *session; /* this and the next four: set before the first request */
		bool can_expire;	      /* it can expire a name without detaching it */
		bool maps_uncached;	      /* it can map a file that was opened past its cache */
		bool awaits_write_backs;      /* its invalidations do, even those that they did not begin */
		atomic_bool hides_own_calls;  /* requests lack pids, so own_mount_is_caller cannot tell */
		dev_t device;
		atomic_bool is_mounted;	     /* until then it has nothing cached */
		atomic_uint calls;	     /* threads that are inside a call to it */
		atomic_uint waiting_workers; /* see kernel_run */
	} kernel;

	struct cache_refresh {
		atomic_ullong reached_grants, reached_suspicions; /* changed under the mutex */
		pthread_mutex_t mutex;				  /* guards the rest */
		bool running;
		uint64_t wanted_grants;
		LIST_HEAD(, refresh) queued;
	} refresh;

	struct cache_dentries {
		pthread_mutex_t mutex;				    /* guards the rest, but for `thread` */
		STAILQ_HEAD(entry_list, cached_entry) lists[TERMS]; /* oldest first */
		size_t counts[TERMS];
		uint64_t revocations;
		int64_t revoked_ms;
		LIST_HEAD(, revocation) in_progress;
		TAILQ_HEAD(, directory_request) requests; /* oldest first */
		pthread_cond_t request_ended;
		struct revalidation {
			atomic_int thread; /* 0 once it is settled */
			struct cached_entry *entry;
		} revalidations[REVALIDATION_SLOTS];
	} dentries;

	struct cache_access {
		pthread_mutex_t mutex;
		struct known_access {
			const struct node *node; /* only compared, with its `found_ms` */
			int64_t found_ms;
			struct trust trust;
			mode_t mode;
			uid_t uid;
			gid_t gid;
			int64_t changed_ms;
		} slots[ACCESS_SLOTS]; /* mutex */
	} access;

	struct cache_pages {
		atomic_uint replaced_files; /* open ones; changed under the mutex */
		pthread_mutex_t mutex;	    /* guards the rest */
		LIST_HEAD(, cached_node) listed;
		size_t listed_count;
		struct node *appenders[WATCHED_APPENDERS]; /* the open files last appended to; the latest first */
		struct server_clock server_clock;
	} pages;

	/* All: the pages' mutex. A notice is known by the count that it reached. */
	struct cache_notices {
		uint64_t count;
		uint64_t refreshed; /* the count when the last refresh began */
		uint64_t latest_everything, latest_of_many, latest_unnamed;
		int64_t tree_lost_ms;
		LIST_HEAD(, cached_node) owed;
		size_t owed_count;
		struct notice_bucket {
			uint64_t latest;
			uint64_t lost_hash; /* of the latest name that was lost, and when */
			int64_t lost_ms;
			LIST_HEAD(, cached_node) open;
		} buckets[NOTICE_BUCKETS];
	} notices;

	struct cache_aliases {
		uint64_t secret[2]; /* constant */
		atomic_uint count;  /* changed under the mutex */
		pthread_mutex_t mutex;
		LIST_HEAD(, alias) list; /* mutex */
	} aliases;

	struct cache_dirty {
		atomic_ullong publishes; /* so far */
		atomic_size_t count;	 /* changed under the mutex */
		pthread_mutex_t mutex;
		LIST_HEAD(, cached_handle) list; /* mutex */
	} dirty;

	struct cache_gather {
		atomic_bool has_run;   /* changed under the mutex */
		pthread_mutex_t mutex; /* guards the rest */
		pthread_cond_t sent;
		struct gathered_run {
			struct handle *handle;	     /* a reference */
			struct fence_caller *writer; /* to free */
			int64_t process;	     /* see late_error_writer */
			pid_t thread;
			uid_t uid;
			gid_t gid;
			bool is_append;
			off_t offset;
			size_t size;
			int64_t due_ms;
		} run;
		char *data; /* the sender reads it with no mutex, as a run that is being sent does not grow */
		bool is_sending, has_timer, has_errand;
		int64_t overdue_ms; /* when other processes stop waiting for the run; 0 until one has begun to */
		uint64_t runs_ended;
		int64_t paused_until_ms;
		struct job timer, errand;
	} gather;

	struct cache_overwrites {
		pthread_mutex_t mutex;
		LIST_HEAD(, overwrite) list; /* mutex */
	} overwrites;

	/* See overtaken.h. */
	struct cache_overtakes {
		pthread_mutex_t mutex; /* guards the rest, and each node's `reads` */
		pthread_cond_t dropped;
		atomic_uint awaited; /* running drops that no suspicion stands for; also read without the mutex */
		uint64_t round;	     /* rises as a suspicion takes the place of those */
	} overtakes;

	struct cache_late_errors {
		atomic_ullong recorded; /* ever */
		atomic_size_t count;	/* changed under the mutex */
		pthread_mutex_t mutex;
		LIST_HEAD(, cached_handle) list; /* those that no unlock has reported; mutex */
	} late_errors;
};

/* Every node of the tree is one of these. */
struct cached_node {
	struct node node;
	atomic_ullong sized; /* the generation in which the kernel's size was last checked */

	bool sizing;		      /* a grant is checking it; the refresh's mutex */
	atomic_uint overdue_tasks;    /* of kernel_try_on, that have outlasted their wait and have yet to end */
	atomic_uint misplaced_writes; /* whose pages have yet to be dropped */
	_Atomic off_t cached_end;     /* the kernel has no page from here on; see uncached.c */
	atomic_bool is_below_link, is_being_proved; /* see fs/ops/path_proof.h */
	atomic_ullong shown_acl;		    /* a hash, or 0 for none; see acl.h */

	/* See coherent.h. All change under the tokens' mutex. */
	struct node_coherence {
		atomic_bool is_on, has_token, is_being_recalled;
		atomic_uint waiters;   /* requests that wait for the token */
		atomic_int late_error; /* that a write to it has had since the token came; not under that mutex */
		int own_fd_plus_1;     /* see own_mount_keep; the aliases' mutex */
	} coherence;

	/* Since the last WRITE. All change under the overtakes' mutex. */
	struct node_reads {
		atomic_bool has_any;
		pid_t only_thread; /* or 0 */
		off_t offset, end; /* around them all */
	} reads;

	/* Of pages that a READ may have overtaken. Both change under the overtakes' mutex. */
	struct node_drops {
		atomic_uint running;
		int64_t latest_ms; /* when the last one began */
	} drops;

	struct node_attributes {
		uint64_t revocations; /* it has an entry while their count stays this; both: the dentries' mutex */
		int64_t until_ms;
	} attributes;

	struct node_pages {
		atomic_bool touched;	/* the kernel may have cached some since a drop last began */
		atomic_bool listed;	/* that, or a drop is still in progress; changed under the pages' mutex */
		atomic_bool was_read;	/* ever; a partial write alone caches no page */
		atomic_uint mappers;	/* handles that allow a shared, writable mapping */
		atomic_int error;	/* of a write-back, until a publish reports it */
		atomic_llong worth;	/* in bytes; reads add to it, and each check takes from it */
		atomic_llong cached_ms; /* no cached page was read before this, unless it has proved unchanged */

		unsigned opens, dropping;	   /* these and the rest: the pages' mutex */
		unsigned drops_wanted, drops_done; /* while they differ, each open tells the kernel to drop the pages */
		bool replaced;			   /* counted in `replaced_files` */
		bool was_touched;		   /* ever */
		uint64_t generation;		   /* no cached page is older */
		uint64_t checked;		   /* the generation whose refresh last took it up */
		struct stamp stamp;
		LIST_ENTRY(cached_node) entry;
	} pages;

	/* All: the pages' mutex. */
	struct node_notices {
		bool is_watched, is_owed, is_distrusted;
		atomic_bool is_astray;
		uint64_t key_hash; /* this and the next: as of its first open */
		int64_t opened_ms;
		uint64_t seen; /* the count of notices at its last close */
		LIST_ENTRY(cached_node) bucket_entry, owed_entry;
	} notices;
};

/* Every handle of the tree is one of these. */
struct cached_handle {
	struct handle handle;
	atomic_ullong refreshed; /* the generation in which the backing's cache of it was last refreshed */
	atomic_ullong appended;	 /* the generation of its last append */
	unsigned drops_wanted;	 /* node_pages.drops_wanted at its open; constant */
	int64_t listed_until_ms; /* see listing.h; set before the reply to the open */
	atomic_bool has_read;
	atomic_bool has_proven_path; /* see fs/ops/path_proof.h */
	bool is_uncached;	     /* it was opened with FOPEN_DIRECT_IO; constant */

	struct handle_writes {
		atomic_ullong done, published;
		atomic_bool listed;
		pthread_mutex_t publishing;	 /* held across the backing's call */
		LIST_ENTRY(cached_handle) entry; /* the dirty handles' mutex */
	} writes;

	struct handle_late_error {
		atomic_int error;	/* until close or fsync reports it; changed under the late errors' mutex */
		atomic_int last_thread; /* that wrote */

		int64_t writers[KNOWN_WRITERS]; /* a ring. This and the rest: the late errors' mutex */
		size_t writer_count;
		bool listed, closed;
		int64_t gap_writer, stops_changes_until_ms;
		LIST_ENTRY(cached_handle) entry;
	} late;
};

static inline struct cached_node *cached_node_of(struct node *node)
{
	return (struct cached_node *)node;
}

static inline struct cached_handle *cached_handle_of(struct handle *handle)
{
	return (struct cached_handle *)handle;
}

void cache_init(struct cache *cache, const struct cache_setup *setup);
/* Once the pool has stopped, and before the tree is freed. */
void cache_free(struct cache *cache);

/* Just before mounting. */
void cache_start(struct cache *cache);

/* For struct tree_setup. */
void cache_on_discovery(void *cache, struct node *node, enum tree_discovery what);
int cache_on_moved_name(void *cache, struct node *parent, const char *name);

/* The open has just read the descriptor's size from the server. `generation` is from before that. */
void cache_note_refreshed(struct handle *handle, uint64_t generation);
/* Before each read or write of the backing. Returns 0 or -errno. */
int cache_before_io(struct cache *cache, struct handle *handle);
/* After each change through a descriptor, before the reply. The kernel now takes the file to reach at least `end`. */
void cache_after_write(struct cache *cache, struct handle *handle, off_t end);
