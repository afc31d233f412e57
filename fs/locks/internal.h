/* What the mount's lock code shares among its own files. */
#pragma once

#include "fs/ops/filesystem.h"
#include "support/pool.h"

enum { ONEHOST_MEMORY = 256, COMMAND_BYTES = 17 };

/* A key in use. It has several nodes if a file was replaced while it was open. */
struct file_key {
	char *text;	     /* constant; the rest: the lock state's mutex */
	size_t references;   /* nodes, calls and a rename */
	unsigned submitting; /* calls that a rename must wait for */
	LIST_HEAD(, node) nodes;
	UT_hash_handle hh;
};

struct locker {
	struct sighting process;
	uint64_t owner;
	char command[COMMAND_BYTES]; /* "" until it is asked for */
};

/* A handle that has been used to take a lock. */
struct holder {
	uint64_t id; /* the handle's; constant, like the next three */
	struct filesystem *filesystem;
	struct handle *handle;
	struct sighting opener;

	struct locker *lockers; /* down to `hh`: the lock state's mutex */
	size_t locker_count, locker_capacity;
	int64_t flushed_ms; /* when a descriptor of it was last closed, once it is lost */
	bool killed;
	LIST_ENTRY(holder) node_entry, lost_entry;
	UT_hash_handle hh;

	/* Kept here, so that a release cannot fail for lack of memory. */
	struct lock_call release;
	struct file_key *release_key;
	atomic_bool half_released; /* of the submitter and `done`, the second one frees the holder */
};

struct lock_state {
	struct filesystem *filesystem;
	struct lock_client_hooks hooks;
	struct pool pool;
	pthread_mutex_t renaming;    /* one rename at a time; taken before any other */
	atomic_bool closing, closed; /* the fence no longer waits; the locks are gone */
	atomic_uint lost_holders;
	atomic_ullong fenced_calls, failed_publishes;

	pthread_mutex_t mutex; /* guards the rest; after the client's, before the pool's and the tree's */
	struct file_key *keys;
	const char *moving[2]; /* the keys of the rename in progress, or NULL */
	size_t pending;	       /* calls that the client has yet to finish */
	pthread_cond_t calls_changed;
	unsigned onehost_logged[ONEHOST_MEMORY]; /* hashes of keys; a ring */
	size_t onehost_count;

	struct holder *holders;
	LIST_HEAD(, holder) lost;
	LIST_HEAD(, node) stale; /* each has a reference and a lost mark until its pages are dropped */
	struct job aftermath;
	bool aftermath_queued;
	uint64_t fence_changes;
	pthread_cond_t fence_changed;
};

static inline struct lock_state *lock_state_of(const struct filesystem *filesystem)
{
	return filesystem->locks.state;
}
