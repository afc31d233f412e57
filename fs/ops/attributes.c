/* Reading and changing what a file's inode holds. */
#include "fs/backing/credentials.h"
#include "fs/backing/descriptor.h"
#include "fs/cache/access.h"
#include "fs/cache/blocks.h"
#include "fs/cache/coherent.h"
#include "fs/cache/dentries.h"
#include "fs/cache/gather.h"
#include "fs/cache/kernel.h"
#include "fs/cache/overtaken.h"
#include "fs/cache/own_mount.h"
#include "fs/cache/size.h"
#include "fs/locks/token.h"
#include "fs/ops/change.h"
#include "fs/ops/operations.h"
#include "fs/ops/request.h"
#include "fs/ops/truncate.h"
#include "fs/tree/kept.h"
#include "fs/tree/successor.h"
#include "support/backing.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/statvfs.h>
#include <unistd.h>

/* Why the kernel wants attributes. */
enum occasion {
	FOR_STAT,
	FOR_IO,	      /* a read or a seek */
	AFTER_CHANGE, /* it always takes the reply to a SETATTR */
};

/* A node's attributes, on their way from the backing. */
struct reading {
	uint64_t generation; /* both from before it was asked */
	struct trust trust;
	bool is_fresh;
	struct attributes attributes;
	struct truncation truncation; /* of a SETATTR; to end after the reply */
};

static struct reading reading_begin(struct filesystem *filesystem)
{
	return (struct reading){ .generation = filesystem->cache.generation, .trust = trust_begin(&filesystem->tree) };
}

/* The kernel asks about a file that has no name and is not open if it is a working directory or held by O_PATH, or if
 * it has yet to learn that another host replaced it. It gets the last answer again, as the file must not look missing.
 * If the name leads nowhere, ESTALE makes it look the path up again. */
static int find_attributes(fuse_req_t request, struct node *node, struct attributes *ret_attributes, bool *ret_fresh)
{
	struct tree *tree = &filesystem_of(request)->tree;
	bool had_name = node_has_name(tree, node);
	AUTO_BACKING_FD(file);
	int r = resolve_node(tree, request, node, &file, ret_attributes);
	*ret_fresh = r == 0;
	if (r != -ENOENT && r != -ESTALE)
		return r;
	if (had_name && (r == -ENOENT || S_ISDIR(node->type)))
		return -ESTALE;
	node_recall(tree, node, &ret_attributes->stat);
	if (!had_name)
		ret_attributes->stat.st_nlink = 0;
	return 0;
}

/* Changes the attributes into what the kernel is to be shown, and returns for how many seconds it may cache that. */
static double present_reading(fuse_req_t request, struct node *node, enum occasion occasion, struct reading *reading)
{
	struct filesystem *filesystem = filesystem_of(request);
	struct cache *cache = &filesystem->cache;
	struct stat *attributes = &reading->attributes.stat;
	node_present(&filesystem->tree, node, attributes);
	if (reading->is_fresh)
		access_remember(cache, node, reading->trust, attributes);
	if (successor_size_may_mislead(&filesystem->tree, node, attributes->st_size))
		kernel_drop_attributes(cache, node);
	if (is_coherent(node) && occasion != AFTER_CHANGE)
		coherent_before_attributes(cache, request, node, attributes->st_size);
	else if (occasion == FOR_IO && S_ISREG(node->type))
		size_renew_for_io(cache, node, attributes->st_size);
	bool blocks_will_hold = blocks_present(node, attributes);
	bool may_cache = reading->is_fresh && blocks_will_hold && !detour_needs_getattr(request, node);
	return may_cache ? dentries_allow_attributes(cache, node, reading->generation) : 0;
}

/* Asks the backing, and does the same. Returns 0 or -errno. */
static int present_attributes(fuse_req_t request, struct node *node, enum occasion occasion,
			      struct stat *ret_attributes, double *ret_timeout)
{
	gather_send_file(&filesystem_of(request)->cache, node);
	struct reading reading = reading_begin(filesystem_of(request));
	int r = find_attributes(request, node, &reading.attributes, &reading.is_fresh);
	if (r < 0)
		return r;
	*ret_timeout = present_reading(request, node, occasion, &reading);
	*ret_attributes = reading.attributes.stat;
	return 0;
}

static int present_with_token(fuse_req_t request, struct node *node, enum occasion occasion, struct token *token,
			      struct stat *ret_attributes, double *ret_timeout)
{
	AUTO_TOKEN_USE(use);
	int r = token_use_begin(&use, token, request, USE_LOOK, 0, 0);
	return r < 0 ? r : present_attributes(request, node, occasion, ret_attributes, ret_timeout);
}

/* The kernel cannot take a coherent file's new size while another request waits for the token:
 *
 *   write    would extend the file, and waits, as another host has just done so
 *   fstat    returns the new size, and leaves i_size as it is
 *   load     is past i_size, and gives SIGBUS
 *
 * So then the stat waits too. If the token is out of reach, no page can be touched anyway. */
static int present_for_stat(fuse_req_t request, struct node *node, struct stat *ret_attributes, double *ret_timeout)
{
	struct locks *locks = filesystem_of(request)->locks;
	int r = present_attributes(request, node, FOR_STAT, ret_attributes, ret_timeout);
	bool may_outgrow = r == 0 && is_coherent(node) && ret_attributes->st_size > node->kernel_size;
	struct token *token = may_outgrow && !own_mount_is_caller(request) ? token_reopen_of(locks, node) : NULL;
	if (!token)
		return r;
	r = present_with_token(request, node, FOR_STAT, token, ret_attributes, ret_timeout);
	token_close(locks, node, token);
	return r < 0 ? present_attributes(request, node, FOR_STAT, ret_attributes, ret_timeout) : 0;
}

/* `token` is that of a read or a seek, which must come after another host's last write. */
static void reply_attributes(fuse_req_t request, struct node *node, enum occasion occasion, struct token *token)
{
	struct stat attributes;
	double timeout = 0;
	if (occasion == FOR_IO)
		overtaken_await_file(&filesystem_of(request)->cache, node);
	int r = occasion == FOR_STAT ? present_for_stat(request, node, &attributes, &timeout)
				     : present_with_token(request, node, occasion, token, &attributes, &timeout);
	if (r < 0)
		reply_status(request, r);
	else
		fuse_reply_attr(request, &attributes, timeout);
}

/* In nanoseconds; 0 if the backing does not tell. SFTP has no such time, so sshfs is spared the round trips. */
static uint64_t find_birth(fuse_req_t request, struct node *node)
{
	if (node->birth || filesystem_of(request)->config->backing->family == BACKING_SSHFS)
		return node->birth;
	AUTO_BACKING_FD(file);
	if (resolve_node_in_place(&filesystem_of(request)->tree, request, node, &file) < 0)
		return 0;
	struct attributes found;
	return attributes_read(file.fd, "", AT_STATX_SYNC_AS_STAT, true, &found) < 0 ? 0 : found.birth;
}

/* The kernel's struct fuse_statx_out. */
struct statx_reply {
	uint64_t valid_seconds;
	uint32_t valid_nanoseconds, flags;
	uint64_t spare[2];
	struct statx attributes;
};

/* The kernel sends STATX in place of GETATTR when a program asks for the time of birth. */
static void reply_with_birth(fuse_req_t request, struct node *node)
{
	uint64_t birth = find_birth(request, node);
	struct stat attributes;
	double timeout;
	int r = present_for_stat(request, node, &attributes, &timeout);
	if (r < 0) {
		reply_status(request, r);
		return;
	}
	uint64_t seconds = (uint64_t)timeout;
	struct statx_reply reply = {
		.valid_seconds = seconds,
		.valid_nanoseconds = (uint32_t)((timeout - (double)seconds) * 1e9),
		.attributes = attributes_as_statx(&attributes, birth),
	};
	fuse_reply_buf(request, (const char *)&reply, sizeof reply);
}

static void on_getattr(fuse_req_t request, fuse_ino_t ino, struct fuse_file_info *info)
{
	struct node *node = request_node(request, ino);
	struct stat known;
	int r = detour_wait(request, node, NULL);
	if (r < 0)
		reply_status(request, r);
	else if (request_origin() == ORIGIN_STATX)
		reply_with_birth(request, node);
	else if (access_recall(&filesystem_of(request)->cache, request, node, &known))
		fuse_reply_attr(request, &known, 0);
	else if (info && info->fh)
		reply_attributes(request, node, FOR_IO, handle_locks_of(handle_of(info))->token);
	else
		reply_attributes(request, node, FOR_STAT, NULL);
}

static struct timespec time_to_set(int changes, int given, int now, struct timespec value)
{
	if (changes & now)
		return (struct timespec){ .tv_nsec = UTIME_NOW };
	return changes & given ? value : (struct timespec){ .tv_nsec = UTIME_OMIT };
}

/* These three return 0 or -1. An O_PATH descriptor takes only calls by path. */

static int set_times(const struct backing_fd *file, const struct stat *wanted, int changes)
{
	struct timespec times[] = {
		time_to_set(changes, FUSE_SET_ATTR_ATIME, FUSE_SET_ATTR_ATIME_NOW, wanted->st_atim),
		time_to_set(changes, FUSE_SET_ATTR_MTIME, FUSE_SET_ATTR_MTIME_NOW, wanted->st_mtim),
	};
	return file->handle ? futimens(file->fd, times) : utimensat(AT_FDCWD, descriptor_path(file->fd).text, times, 0);
}

static int set_owner(const struct backing_fd *file, const struct stat *wanted, int changes)
{
	uid_t uid = changes & FUSE_SET_ATTR_UID ? wanted->st_uid : (uid_t)-1;
	gid_t gid = changes & FUSE_SET_ATTR_GID ? wanted->st_gid : (gid_t)-1;
	return fchownat(file->fd, "", uid, gid, AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW);
}

static int set_mode(const struct backing_fd *file, mode_t mode)
{
	return file->handle ? fchmod(file->fd, mode) : chmod(descriptor_path(file->fd).text, mode);
}

/* Only the caller's own descriptor says that it may truncate. */
static int apply(const struct backing_fd *file, bool is_callers, const struct stat *wanted, int changes)
{
	if ((changes & (FUSE_SET_ATTR_UID | FUSE_SET_ATTR_GID)) && set_owner(file, wanted, changes) < 0)
		return -errno;
	if ((changes & FUSE_SET_ATTR_MODE) && set_mode(file, wanted->st_mode) < 0)
		return -errno;
	/* Truncating sets the time too, and setting it again would need the owner's rights. */
	if ((changes & FUSE_SET_ATTR_SIZE) && is_callers)
		return or_errno(ftruncate(file->fd, wanted->st_size));
	if (changes & FUSE_SET_ATTR_SIZE)
		return or_errno(truncate(descriptor_path(file->fd).text, wanted->st_size));
	if (changes & (FUSE_SET_ATTR_ATIME | FUSE_SET_ATTR_MTIME))
		return or_errno(set_times(file, wanted, changes));
	return 0;
}

/* The server's answer to a change has the new attributes. With no identity they may be those of the file's successor,
 * which does harm only by another size. */
static void read_after_change(struct filesystem *filesystem, struct node *node, int fd, int changes,
			      struct reading *reading)
{
	const struct policy *policy = &filesystem->policy;
	int sent =
		FUSE_SET_ATTR_MODE | FUSE_SET_ATTR_UID | FUSE_SET_ATTR_GID | FUSE_SET_ATTR_SIZE | FUSE_SET_ATTR_MTIME;
	if (!policy->recall || !(changes & sent) || policy->recall(policy, fd, &reading->attributes) < 0)
		return;
	bool has_known_size = !S_ISREG(node->type) || reading->attributes.stat.st_size == node->kernel_size;
	reading->is_fresh =
		node_matches(&filesystem->tree, node, &reading->attributes) && (policy->has_identity || has_known_size);
}

/* `reading` gets the new attributes if that costs no request. */
static int change_attributes(fuse_req_t request, struct node *node, struct handle *own, const struct stat *wanted,
			     int changes, struct reading *reading)
{
	AUTO_BACKING_FD(file);
	if (own)
		file = backing_fd_of_handle(&filesystem_of(request)->tree, own);
	int r = own ? 0 : request_resolve(request, node, &file);
	if (r < 0)
		return r;
	/* The kernel has checked that the caller may give the file to this group. */
	r = changes & FUSE_SET_ATTR_GID ? caller_credit_group(request, wanted->st_gid) : 0;
	if (r < 0)
		return r;
	gather_send_file(&filesystem_of(request)->cache, node); /* or a late write could undo it */
	r = truncation_begin(&reading->truncation, request, node, file.fd, changes & FUSE_SET_ATTR_SIZE);
	if (r < 0)
		return r;
	r = change_begin_on(request, own, node);
	if (r < 0)
		return r;
	caller_borrow_for(file.fd, "", LOAN_ALL);
	r = apply(&file, own != NULL, wanted, changes);
	change_end(request);
	if (r == 0 && (changes & FUSE_SET_ATTR_SIZE))
		truncation_note_size(&reading->truncation, wanted->st_size);
	/* A failure may have changed a part. */
	access_forget(&filesystem_of(request)->cache, node);
	locks_note_changed_file(filesystem_of(request)->locks, node);
	if (r == 0)
		read_after_change(filesystem_of(request), node, file.fd, changes, reading);
	return r;
}

/* truncate(2) comes again after ESTALE, as an open does. Other changes may come from fchmod(2) and its kin, which look
 * the same as their namesakes and do not. */
static int truncate_by_name(fuse_req_t request, struct node *node, const struct stat *wanted, int changes,
			    struct reading *reading)
{
	bool needs_retry = retry_is_needed(request, node);
	struct handle *kept;
	bool is_retry = retry_take(request, node, O_WRONLY, &kept);
	int r = needs_retry ? -ESTALE : change_attributes(request, node, NULL, wanted, changes, reading);
	handle_unref(&filesystem_of(request)->tree, kept);
	if (r == -ESTALE && !is_retry)
		retry_expect(request, node, O_WRONLY);
	return r;
}

static void on_setattr(fuse_req_t request, fuse_ino_t ino, struct stat *wanted, int changes,
		       struct fuse_file_info *info)
{
	struct node *node = request_node(request, ino);
	wanted->st_mode = caller_allowed_mode(request, wanted->st_mode) & ALLPERMS;
	struct reading reading = reading_begin(filesystem_of(request));
	int r;
	if (!info && (changes & FUSE_SET_ATTR_SIZE))
		r = truncate_by_name(request, node, wanted, changes, &reading);
	else
		r = change_attributes(request, node, info ? handle_of(info) : NULL, wanted, changes, &reading);
	if (r < 0) {
		reply_status(request, r);
	} else if (reading.is_fresh) {
		double timeout = present_reading(request, node, AFTER_CHANGE, &reading);
		fuse_reply_attr(request, &reading.attributes.stat, timeout);
	} else {
		reply_attributes(request, node, AFTER_CHANGE, NULL);
	}
	truncation_end(&reading.truncation);
}

static int check_access(fuse_req_t request, struct node *node, int mask)
{
	AUTO_BACKING_FD(file);
	int r = request_resolve(request, node, &file);
	if (r < 0)
		return r;
	return or_errno(faccessat(file.fd, "", mask, AT_EACCESS | AT_EMPTY_PATH));
}

/* Only a mount for one user gets this request; otherwise the kernel decides. */
static void on_access(fuse_req_t request, fuse_ino_t ino, int mask)
{
	reply_status(request, check_access(request, request_node(request, ino), mask));
}

static int read_link(fuse_req_t request, struct node *node, char ret_target[PATH_MAX + 1])
{
	AUTO_BACKING_FD(link);
	int r = request_resolve(request, node, &link);
	if (r < 0)
		return r;
	ssize_t length = readlinkat(link.fd, "", ret_target, PATH_MAX + 1);
	if (length < 0)
		return -errno;
	if (length > PATH_MAX)
		return -ENAMETOOLONG;
	ret_target[length] = '\0';
	return 0;
}

static void on_readlink(fuse_req_t request, fuse_ino_t ino)
{
	char target[PATH_MAX + 1];
	int r = read_link(request, request_node(request, ino), target);
	if (r < 0)
		reply_status(request, r);
	else
		fuse_reply_readlink(request, target);
}

/* A file that cannot be found any more was most likely on the root's file system. */
static int read_space(fuse_req_t request, struct node *node, struct statvfs *ret_space)
{
	AUTO_BACKING_FD(file);
	int r = request_resolve(request, node, &file);
	if (r < 0) {
		backing_fd_done(&file);
		r = backing_fd_of_root(&filesystem_of(request)->tree, &file);
	}
	return r < 0 ? r : or_errno(fstatvfs(file.fd, ret_space));
}

static void on_statfs(fuse_req_t request, fuse_ino_t ino)
{
	struct statvfs space;
	int r = read_space(request, request_node(request, ino), &space);
	if (r < 0)
		reply_status(request, r);
	else
		fuse_reply_statfs(request, &space);
}

void attribute_operations(struct fuse_lowlevel_ops *operations)
{
	operations->getattr = on_getattr;
	operations->setattr = on_setattr;
	operations->access = on_access;
	operations->readlink = on_readlink;
	operations->statfs = on_statfs;
}
