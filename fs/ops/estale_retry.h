/* The kernel opens a file in two steps, a lookup and an open, and another host may remove or replace it in between.
 * Told ESTALE, the kernel starts again, but only once. So the second lookup itself opens the file, and keeps it for
 * the open that follows.
 *
 * Callers outside the daemon's pid namespace all have pid 0, so their tries cannot be matched up. For a while after one
 * was told ESTALE, each of a user's lookups of that name keeps the file open, and the kernel does not cache the name.
 * An open that finds the name changed since its lookup then opens the kept file again. sshfs can open a file only by
 * its name, so there such an open gets the kept descriptor, or a copy of it. */
#pragma once

#include "fs/tree/handle.h"

struct filesystem;

struct retries {
	pthread_mutex_t mutex;
	LIST_HEAD(, retry) list; /* mutex */
	atomic_uint count;
};

/* Forgets retries that never came or, with `all`, every one. */
void retries_sweep(struct filesystem *filesystem, bool all);

/* A request does not say by which name it came. This tells whether that may be one which another host has moved the
 * file away from, and the kernel would look it up again if told ESTALE. Ask before retry_take. */
bool retry_is_needed(fuse_req_t request, const struct node *node);

/* The caller's open of `node` is about to fail with ESTALE. */
void retry_expect(fuse_req_t request, struct node *node, int flags);
/* Whether this lookup is such a second try; if so, with which flags it will open. */
bool retry_is_expected(fuse_req_t request, const char *name, int *ret_flags);
/* Takes over the reference to an attached handle. */
void retry_keep(fuse_req_t request, struct handle *handle);
/* Ends the caller's retry. Returns whether this open is one, and the handle that was kept for it, if any. */
bool retry_take(fuse_req_t request, struct node *node, int flags, struct handle **ret_handle);
/* For an open with pid 0 that has found its name changed. Returns a reference to the handle that was kept for the same
 * user and flags, or NULL. With `takes_it`, no later open finds that handle. */
struct handle *retry_find_kept(fuse_req_t request, struct node *node, int flags, bool takes_it);
