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
/* Whether it comes from the daemon's own user or from root. Root in a container does not count if it has fewer
 * capabilities than a root daemon, nor does a caller with no pid, whose capabilities cannot be read. */
bool caller_may_administer(fuse_req_t request);

/* Each returns 0, or -errno with nothing assumed. With no request, the daemon stays itself. */
int caller_assume(fuse_req_t request);
/* For a write to an open file: quotas and set-id bits depend on the user, and finding the groups is slow. */
int caller_assume_writer(uid_t uid, gid_t gid);
/* For the write-back of a mapping, which has no caller. `uid` opened the file. */
int caller_assume_opener(uid_t uid);
/* Keeps errno. */
void caller_resume(void);

/* Anyone has every capability in a user namespace of their own, but only over files whose owner and group that
 * namespace maps. So caller_assume gives such a caller none. It borrows them for one call, until caller_resume. */
enum loan {
	LOAN_SEARCH,	/* to look into a directory, in a call that changes nothing */
	LOAN_READ_ONLY, /* the part of that which gives no right to write */
	LOAN_MODES,	/* to pass by the permission bits */
	LOAN_OWNER,	/* to act as the owner */
	LOAN_ALL,	/* for a call that touches no other file */
};

/* Whether the assumed caller borrows at all, and may for this name or, with "", for the descriptor's own file. A
 * missing name gets no loan, as anybody may create it before the call. */
bool caller_may_borrow_for(int fd, const char *name);
/* Whether the assumed caller borrows at all, and the name is missing. */
bool caller_may_borrow_if_missing(int fd, const char *name);
/* Only once caller_may_borrow_for has agreed for each file on which the call would use the loan. */
void caller_borrow(enum loan loan);
/* Gives all loans back. Returns 0, or -errno if the caller may still have them. */
int caller_repay(void);
/* Both the check and the loan, for a loan that the call uses on one file. */
void caller_borrow_for(int fd, const char *name, enum loan loan);

/* A caller outside the daemon's pid namespace has groups that cannot be read. But the kernel has checked the request
 * with them, so it can be credited, for the rest of the request, with the group of a file that the kernel checked. */
bool caller_hides_groups(fuse_req_t request);
/* Neither does anything for another caller. The first returns 0 or -ENOMEM. */
int caller_credit_group(fuse_req_t request, gid_t group);
void caller_drop_credit(fuse_req_t request);

/* Whether it may be given either, which must not be used on a file that was not checked. */
bool caller_relies_on_loans(fuse_req_t request);

/* Applies the caller's umask, which a default ACL overrides, to the next creation. Returns the mode to create with. */
mode_t caller_creation_mode(fuse_req_t request, mode_t mode);
/* A daemon that cannot impersonate owns what others make, so it must not let them set its id on a program. */
mode_t caller_allowed_mode(fuse_req_t request, mode_t mode);
