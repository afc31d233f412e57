/* The names and attributes that the kernel has been allowed to cache. A refresh revokes exactly these, so its cost
 * follows what was used lately and not what is cached. */
#pragma once

#include "fs/cache/cache.h"

void dentries_init(struct cache *cache);
void dentries_free(struct cache *cache);

/* Whether the daemon must itself be able to look a name up, if the kernel is to cache it. */
bool dentries_are_rechecked(const struct cache *cache);

/* These two return for how many seconds the kernel may cache the answer; 0 if a refresh has overtaken it. */

enum { NO_REVALIDATOR = -1 };
/* `node` is NULL if there is no such name. `revalidator` is the asking thread if the kernel may have the name. */
double dentries_allow_name(struct cache *cache, const struct finding *finding, struct node *node, pid_t revalidator);
/* `generation` is from before the backing was asked. */
double dentries_allow_attributes(struct cache *cache, struct node *node, uint64_t generation);

/* The kernel carries a name's time-out along in a rename. Call it before the rename. Returns 0 or -ENOMEM. */
int dentries_note_moved_name(struct cache *cache, struct node *parent, const char *name);
/* A thread that makes a new request has dealt with the reply to its last. */
void dentries_settle(struct cache *cache, pid_t thread);

/* A request during which the kernel may have a directory locked. */
struct directory_request {
	fuse_ino_t directory;
	int64_t began_ms;
	TAILQ_ENTRY(directory_request) entry; /* the dentries' mutex */
};

void dentries_begin_request(struct cache *cache, struct directory_request *request, fuse_ino_t directory);
void dentries_end_request(struct cache *cache, struct directory_request *request);

/* Once the generation has risen; one call at a time. It waits at most until the names have timed out by themselves.
 * Returns 0, or -errno with the rest still listed. */
int dentries_revoke(struct cache *cache);

/* Makes the kernel look one name up again before its next use. The caller's request may have the directory locked, so
 * the wait has an end. Returns 0 if the name was not cached, 1 if it is not any more, or -errno if it may still be. */
int dentries_expire_name(struct cache *cache, struct node *parent, const char *name);
