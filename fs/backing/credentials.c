#include "fs/backing/credentials.h"

#include "fs/backing/attributes.h"
#include "fs/backing/rights.h"
#include "support/syscall.h"

#include <assert.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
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

enum { UNCHANGED = -1 };

#define OVER_MODES (CAPABILITY(CAP_DAC_OVERRIDE) | CAPABILITY(CAP_DAC_READ_SEARCH))
/* The kernel lets these count in any user namespace that maps the file; see capable_wrt_inode_uidgid. */
#define OVER_MAPPED_FILES                                                                                              \
	(OVER_MODES | CAPABILITY(CAP_CHOWN) | CAPABILITY(CAP_FOWNER) | CAPABILITY(CAP_FSETID) | CAPABILITY(CAP_SETFCAP))
#define OVER_FILES (OVER_MAPPED_FILES | CAPABILITY(CAP_MKNOD) | CAPABILITY(CAP_SYS_ADMIN))

struct capability_sets {
	uint64_t effective, permitted, inheritable;
};

/* Constant after credentials_init. */
static struct {
	uid_t uid;
	gid_t gid;
	bool impersonates; /* it runs as root for other users too; the rest is set only if so */
	bool reads_rights;
	struct capability_sets capabilities;
	ino_t user_namespace;
} own;

static _Thread_local struct {
	/* The caller of the present request. */
	bool knows_caller;
	pid_t pid;
	bool is_foreign;
	bool is_confined; /* its capabilities are those of another user namespace */
	int error;	  /* in reading its rights */
	struct rights rights;

	/* What this thread has taken on. */
	bool assumed_ids, assumed_groups, assumed_capabilities;
	bool may_borrow;
	uint64_t borrowed;

	bool owns_umask;
	mode_t umask;
} thread;

static int get_capabilities(pid_t pid, struct capability_sets *ret_sets)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3, .pid = pid };
	struct __user_cap_data_struct words[_LINUX_CAPABILITY_U32S_3] = { 0 };
	int r = or_errno(syscall(SYS_capget, &header, words));
	*ret_sets = (struct capability_sets){
		.effective = words[0].effective | (uint64_t)words[1].effective << 32,
		.permitted = words[0].permitted | (uint64_t)words[1].permitted << 32,
		.inheritable = words[0].inheritable | (uint64_t)words[1].inheritable << 32,
	};
	return r;
}

static int set_effective(uint64_t effective)
{
	const struct capability_sets *sets = &own.capabilities;
	effective &= sets->permitted;
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct words[_LINUX_CAPABILITY_U32S_3] = {
		{ (uint32_t)effective, (uint32_t)sets->permitted, (uint32_t)sets->inheritable },
		{ effective >> 32, sets->permitted >> 32, sets->inheritable >> 32 },
	};
	thread.assumed_capabilities = true;
	return or_errno(syscall(SYS_capset, &header, words));
}

int credentials_init(bool allow_other)
{
	own.uid = geteuid();
	own.gid = getegid();
	own.impersonates = allow_other && own.uid == 0;
	if (own.uid != 0)
		return 0;
	own.reads_rights = rights_can_be_read();
	own.user_namespace = own.reads_rights ? rights_namespace(getpid()) : 0;
	int r = get_capabilities(0, &own.capabilities);
	if (r < 0 || !own.impersonates)
		return r;
	return getgroups(0, NULL) == 0 ? 0 : or_errno(setgroups(0, NULL));
}

void caller_thread_begin(void)
{
	thread.owns_umask = unshare(CLONE_FS) == 0;
	umask(0);
}

void caller_thread_end(void)
{
	free(thread.rights.groups);
}

void caller_next_request(void)
{
	thread.knows_caller = false;
}

static bool has_other_ids(uid_t uid, gid_t gid)
{
	return own.impersonates && (uid != own.uid || gid != own.gid);
}

static bool is_visible(pid_t pid)
{
	return pid != 0 && own.reads_rights;
}

/* It spares root's requests the reading of /proc/PID/status. */
static bool has_daemons_capabilities(pid_t pid)
{
	struct capability_sets sets;
	uint64_t wanted = own.capabilities.effective & OVER_FILES;
	if (get_capabilities(pid, &sets) < 0 || (sets.effective & wanted) != wanted)
		return false;
	/* A daemon that lacks CAP_SYS_PTRACE, or has another pid namespace's /proc, may not see the namespace. It then
	 * has only the kernel's own check. */
	ino_t user_namespace = own.reads_rights ? rights_namespace(pid) : 0;
	return user_namespace == own.user_namespace || user_namespace == 0;
}

static void learn_caller(fuse_req_t request)
{
	const struct fuse_ctx *caller = fuse_req_ctx(request);
	if (thread.knows_caller && thread.pid == caller->pid)
		return;
	thread.knows_caller = true;
	thread.pid = caller->pid;
	thread.is_foreign = has_other_ids(caller->uid, caller->gid);
	thread.is_confined = false;
	thread.error = 0;
	thread.rights.capabilities = 0;
	thread.rights.group_count = 0;
	if (!is_visible(caller->pid))
		return;
	if (!thread.is_foreign && has_daemons_capabilities(caller->pid))
		return;
	thread.error = rights_read(caller->pid, &thread.rights);
	/* For overlayfs and access(2) the kernel acts with other credentials than the thread's, which /proc shows. */
	bool acts_as_another = thread.rights.uid != caller->uid || thread.rights.gid != caller->gid;
	if (thread.error == 0 && acts_as_another) {
		thread.rights.capabilities = 0;
		return;
	}
	thread.is_foreign = true;
	thread.rights.capabilities &= OVER_FILES;
	if (thread.rights.capabilities)
		thread.is_confined = rights_namespace(caller->pid) != own.user_namespace;
}

bool caller_is_foreign(fuse_req_t request)
{
	if (!request || !own.impersonates)
		return false;
	learn_caller(request);
	return thread.is_foreign;
}

bool caller_may_administer(fuse_req_t request)
{
	const struct fuse_ctx *caller = fuse_req_ctx(request);
	if (caller->pid == 0)
		return false;
	if (own.uid != 0)
		return caller->uid == own.uid || caller->uid == 0;
	return caller->uid == 0 && has_daemons_capabilities(caller->pid);
}

bool caller_hides_groups(fuse_req_t request)
{
	return caller_is_foreign(request) && !is_visible(thread.pid);
}

int caller_credit_group(fuse_req_t request, gid_t group)
{
	return caller_hides_groups(request) ? rights_add_group(&thread.rights, group) : 0;
}

void caller_drop_credit(fuse_req_t request)
{
	if (caller_hides_groups(request))
		thread.rights.group_count = 0;
}

bool caller_relies_on_loans(fuse_req_t request)
{
	return caller_is_foreign(request) && (thread.is_confined || caller_hides_groups(request));
}

/* The real and saved ids stay root's, so the user cannot signal or trace the daemon. */
int caller_assume_writer(uid_t uid, gid_t gid)
{
	assert(!thread.assumed_ids);
	if (!has_other_ids(uid, gid))
		return 0;
	if (uid == (uid_t)UNCHANGED || gid == (gid_t)UNCHANGED) {
		caller_resume();
		return -EOVERFLOW;
	}
	thread.assumed_ids = true;
	if (syscall(SET_GROUP, UNCHANGED, gid, UNCHANGED) == 0 && syscall(SET_USER, UNCHANGED, uid, UNCHANGED) == 0)
		return 0;
	caller_resume();
	return -errno;
}

int caller_assume_opener(uid_t uid)
{
	return caller_assume_writer(uid, own.gid);
}

/* Becoming another user has cleared the effective set. Staying root has not. */
static int assume_capabilities(uid_t uid)
{
	uint64_t capabilities = thread.is_confined ? 0 : thread.rights.capabilities;
	bool is_unknown_root = uid == own.uid && (!is_visible(thread.pid) || thread.rights.uid != uid);
	if (is_unknown_root || (capabilities == 0 && uid != own.uid))
		return 0;
	return set_effective(capabilities);
}

int caller_assume(fuse_req_t request)
{
	if (!caller_is_foreign(request))
		return 0;
	if (thread.error < 0)
		return thread.error;
	if (thread.rights.group_count > 0) {
		if (syscall(SET_GROUPS, thread.rights.group_count, thread.rights.groups) < 0)
			return -errno;
		thread.assumed_groups = true;
	}
	const struct fuse_ctx *caller = fuse_req_ctx(request);
	int r = caller_assume_writer(caller->uid, caller->gid);
	if (r < 0)
		return r;
	r = assume_capabilities(caller->uid);
	if (r < 0) {
		caller_resume();
		return r;
	}
	thread.may_borrow = thread.is_confined;
	return 0;
}

bool caller_may_borrow_for(int fd, const char *name)
{
	if (!thread.may_borrow)
		return false;
	struct attributes file;
	int r = attributes_read(fd, name, AT_STATX_FORCE_SYNC, false, &file);
	if (r < 0)
		return false;
	return rights_namespace_maps(thread.pid, file.stat.st_uid, file.stat.st_gid);
}

bool caller_may_borrow_if_missing(int fd, const char *name)
{
	struct attributes file;
	return thread.may_borrow && attributes_read(fd, name, AT_STATX_FORCE_SYNC, false, &file) == -ENOENT;
}

void caller_borrow(enum loan loan)
{
	static const uint64_t capabilities_of[] = {
		[LOAN_SEARCH] = OVER_MODES,	[LOAN_READ_ONLY] = CAPABILITY(CAP_DAC_READ_SEARCH),
		[LOAN_MODES] = OVER_MODES,	[LOAN_OWNER] = CAPABILITY(CAP_FOWNER),
		[LOAN_ALL] = OVER_MAPPED_FILES,
	};
	assert(thread.may_borrow);
	thread.borrowed |= capabilities_of[loan] & thread.rights.capabilities;
	(void)set_effective(thread.borrowed); /* if it fails, the backing refuses the call */
}

int caller_repay(void)
{
	if (thread.borrowed == 0)
		return 0;
	thread.borrowed = 0;
	return set_effective(0);
}

void caller_borrow_for(int fd, const char *name, enum loan loan)
{
	if (caller_may_borrow_for(fd, name))
		caller_borrow(loan);
}

/* A thread that stayed somebody else would lend that user's rights to the next caller. */
void caller_resume(void)
{
	if (thread.assumed_ids && syscall(SET_USER, UNCHANGED, 0, UNCHANGED) < 0)
		abort();
	if (thread.assumed_capabilities && set_effective(own.capabilities.effective) < 0)
		abort();
	if (thread.assumed_ids && syscall(SET_GROUP, UNCHANGED, own.gid, UNCHANGED) < 0)
		abort();
	if (thread.assumed_groups && syscall(SET_GROUPS, 0, NULL) < 0)
		abort();
	thread.assumed_ids = thread.assumed_groups = thread.assumed_capabilities = thread.may_borrow = false;
	thread.borrowed = 0;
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
