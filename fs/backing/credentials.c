#include "fs/backing/credentials.h"

#include "support/syscall.h"

#include <assert.h>
#include <grp.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The C library's wrappers would change every thread. */
#ifdef SYS_setresuid32
enum { SET_USER = SYS_setresuid32, SET_GROUP = SYS_setresgid32, SET_GROUPS = SYS_setgroups32 };
#else
enum { SET_USER = SYS_setresuid, SET_GROUP = SYS_setresgid, SET_GROUPS = SYS_setgroups };
#endif

enum { USUAL_GROUPS = 32, UNCHANGED = -1 };

/* Constant after credentials_init. */
static struct {
	uid_t uid;
	gid_t gid;
	bool impersonates; /* it runs as root for other users too */
} own;

static _Thread_local struct {
	bool assumed, assumed_groups;
	bool knows_groups; /* of the present request */
	int group_count, group_capacity;
	gid_t *groups;
	bool owns_umask;
	mode_t umask;
} thread;

int credentials_init(bool allow_other)
{
	own.uid = geteuid();
	own.gid = getegid();
	own.impersonates = allow_other && own.uid == 0;
	if (own.impersonates && getgroups(0, NULL) != 0)
		return or_errno(setgroups(0, NULL));
	return 0;
}

void caller_thread_begin(void)
{
	thread.owns_umask = unshare(CLONE_FS) == 0;
	umask(0);
}

void caller_thread_end(void)
{
	free(thread.groups);
}

void caller_next_request(void)
{
	thread.knows_groups = false;
}

static bool is_foreign(uid_t uid, gid_t gid)
{
	return own.impersonates && (uid != own.uid || gid != own.gid);
}

bool caller_is_foreign(fuse_req_t request)
{
	return request && is_foreign(fuse_req_ctx(request)->uid, fuse_req_ctx(request)->gid);
}

/* A caller that /proc does not show has no supplementary groups. */
static int learn_groups(fuse_req_t request)
{
	int count = USUAL_GROUPS;
	while (!thread.knows_groups) {
		if (count > thread.group_capacity) {
			gid_t *groups = reallocarray(thread.groups, count, sizeof *groups);
			if (!groups)
				return -ENOMEM;
			thread.groups = groups;
			thread.group_capacity = count;
		}
		count = fuse_req_getgroups(request, thread.group_capacity, thread.groups);
		if (count == -ENOMEM)
			return count;
		thread.group_count = count > 0 ? count : 0;
		thread.knows_groups = count <= thread.group_capacity;
	}
	return 0;
}

/* The real and saved ids stay root's, so the user cannot signal or trace the daemon. */
int caller_assume_writer(uid_t uid, gid_t gid)
{
	assert(!thread.assumed);
	if (!is_foreign(uid, gid))
		return 0;
	if (uid == (uid_t)UNCHANGED || gid == (gid_t)UNCHANGED) {
		caller_resume();
		return -EOVERFLOW;
	}
	thread.assumed = true;
	if (syscall(SET_GROUP, UNCHANGED, gid, UNCHANGED) == 0 && syscall(SET_USER, UNCHANGED, uid, UNCHANGED) == 0)
		return 0;
	caller_resume();
	return -errno;
}

int caller_assume_opener(uid_t uid)
{
	return caller_assume_writer(uid, own.gid);
}

int caller_assume(fuse_req_t request)
{
	if (!caller_is_foreign(request))
		return 0;
	int r = learn_groups(request);
	if (r < 0)
		return r;
	if (thread.group_count > 0) {
		if (syscall(SET_GROUPS, thread.group_count, thread.groups) < 0)
			return -errno;
		thread.assumed_groups = true;
	}
	const struct fuse_ctx *caller = fuse_req_ctx(request);
	return caller_assume_writer(caller->uid, caller->gid);
}

/* A thread that stayed somebody else would lend that user's rights to the next caller. */
void caller_resume(void)
{
	if (thread.assumed &&
	    (syscall(SET_USER, UNCHANGED, 0, UNCHANGED) < 0 || syscall(SET_GROUP, UNCHANGED, own.gid, UNCHANGED) < 0))
		abort();
	if (thread.assumed_groups && syscall(SET_GROUPS, 0, NULL) < 0)
		abort();
	thread.assumed = thread.assumed_groups = false;
}

mode_t caller_allowed_mode(fuse_req_t request, mode_t mode)
{
	bool lends_its_id = !own.impersonates && fuse_req_ctx(request)->uid != own.uid;
	return lends_its_id ? mode & ~(mode_t)(S_ISUID | S_ISGID) : mode;
}

mode_t caller_creation_mode(fuse_req_t request, mode_t mode)
{
	mode_t mask = fuse_req_ctx(request)->umask;
	if (!thread.owns_umask)
		return caller_allowed_mode(request, mode & ~mask);
	if (thread.umask != mask)
		umask(mask);
	thread.umask = mask;
	return caller_allowed_mode(request, mode);
}
