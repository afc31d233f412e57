/* A mount that root runs for all users does each request as its caller, so that the backing decides what is allowed.
 * Credentials belong to the thread. Between assuming and resuming, make system calls on the backing and nothing else.
 */
#pragma once

#include <fuse_lowlevel.h>
#include <stdbool.h>

/* Once for the process, before it has threads that serve. Returns 0 or -errno. */
int credentials_init(bool allow_other);

/* For each worker. */
void caller_thread_begin(void);
void caller_thread_end(void);
void caller_next_request(void);

/* Whether the request comes from somebody whom the daemon must impersonate. */
bool caller_is_foreign(fuse_req_t request);

/* Each returns 0, or -errno with nothing assumed. With no request, the daemon stays itself. */
int caller_assume(fuse_req_t request);
/* For a write to an open file: quotas and set-id bits depend on the user, and finding the groups is slow. */
int caller_assume_writer(uid_t uid, gid_t gid);
/* For the write-back of a mapping, which has no caller. `uid` opened the file. */
int caller_assume_opener(uid_t uid);
/* Keeps errno. */
void caller_resume(void);

/* Applies the caller's umask, which a default ACL overrides, to the next creation. Returns the mode to create with. */
mode_t caller_creation_mode(fuse_req_t request, mode_t mode);
/* A daemon that cannot impersonate owns what others make, so it must not let them set its id on a program. */
mode_t caller_allowed_mode(fuse_req_t request, mode_t mode);
