#include "fs/ops/own_xattr.h"

#include "fs/backing/credentials.h"
#include "fs/locks/inquiries.h"
#include "fs/locks/numbering.h"
#include "fs/ops/request.h"

#include <fcntl.h>
#include <linux/limits.h>
#include <unistd.h>

/* The status shows the file's key. */
static void reply_mount_status(fuse_req_t request, struct node *node, size_t size)
{
	struct filesystem *filesystem = filesystem_of(request);
	AUTO_BACKING_FD(file);
	if (numbering_of(filesystem->config, node) == NUMBERING_UNKNOWN && request_resolve(request, node, &file) == 0)
		numbering_learn(filesystem->config, node, file.fd);
	locks_reply_status(filesystem->locks, request, node, size);
}

static int check_access(int fd, int mode)
{
	return or_errno(faccessat(fd, "", mode, AT_EACCESS | AT_EMPTY_PATH));
}

/* The kernel checks nothing for an attribute that starts with "system.". Whoever can open a file can lock it. */
static int check_may_open(fuse_req_t request, struct node *node)
{
	if (!S_ISREG(node->type))
		return S_ISDIR(node->type) ? -EISDIR : -ENODATA;
	AUTO_BACKING_FD(file);
	int r = request_resolve(request, node, &file);
	if (r < 0)
		return r;
	numbering_learn(filesystem_of(request)->config, node, file.fd);
	r = caller_assume(request);
	if (r < 0)
		return r;
	caller_borrow_for(file.fd, "", LOAN_MODES);
	r = check_access(file.fd, R_OK);
	if (r == -EACCES && check_access(file.fd, W_OK) == 0)
		r = 0;
	caller_resume();
	return r;
}

static void reply_value(fuse_req_t request, size_t size, ssize_t length)
{
	if (length < 0)
		reply_status(request, (int)length);
	else if (size == 0)
		fuse_reply_xattr(request, length);
	else
		fuse_reply_buf(request, request_scratch(), length);
}

/* A listing is costly, and changes from one call to the next. So a question for its size gets the most. */
static ssize_t list_locks(fuse_req_t request, struct node *node, size_t size)
{
	int r = check_may_open(request, node);
	if (r < 0)
		return r;
	if (!node_has_name(&filesystem_of(request)->tree, node))
		return -ENOENT; /* its key may be another file's by now */
	return size == 0 ? XATTR_SIZE_MAX
			 : inquiry_list_locks(filesystem_of(request)->locks, node, request_scratch(), size);
}

/* A service may lock its file as root, and then become a user who could not open it. Callers with no pid cannot be told
 * from such a holder. */
static ssize_t read_fencing_token(fuse_req_t request, struct node *node, size_t size)
{
	struct locks *locks = filesystem_of(request)->locks;
	int r = S_ISREG(node->type) && node_locks_of(node)->has_key ? check_may_open(request, node) : -ENODATA;
	if (r == -EACCES && fuse_req_ctx(request)->pid != 0 && inquiry_is_from_holder(locks, request, node))
		r = 0;
	if (r < 0)
		return r;
	return inquiry_fencing_token(locks, request, node, request_scratch(), size ? size : XATTR_SIZE_MAX);
}

bool own_xattr_serve(fuse_req_t request, struct node *node, const char *name, size_t size)
{
	size = size < XATTR_SIZE_MAX ? size : XATTR_SIZE_MAX;
	if (strcmp(name, STATUS_XATTR) == 0)
		reply_mount_status(request, node, size);
	else if (strcmp(name, LOCKS_XATTR) == 0)
		reply_value(request, size, list_locks(request, node, size));
	else if (strcmp(name, FENCING_TOKEN_XATTR) == 0)
		reply_value(request, size, read_fencing_token(request, node, size));
	else
		return false;
	return true;
}
