/* Extended attributes, and so ACLs. */
#include "fs/backing/credentials.h"
#include "fs/backing/descriptor.h"
#include "fs/cache/access.h"
#include "fs/cache/acl.h"
#include "fs/ops/change.h"
#include "fs/ops/operations.h"
#include "fs/ops/own_xattr.h"
#include "fs/ops/request.h"

#include <sys/xattr.h>

enum xattr_action { GET, LIST, SET, REMOVE };

struct xattr_call {
	enum xattr_action action;
	const char *name;
	void *value;
	size_t size;
	int flags;
};

static ssize_t call_by_path(const char *path, const struct xattr_call *call)
{
	switch (call->action) {
	case GET:
		return getxattr(path, call->name, call->value, call->size);
	case LIST:
		return listxattr(path, call->value, call->size);
	case SET:
		return setxattr(path, call->name, call->value, call->size, call->flags);
	default:
		return removexattr(path, call->name);
	}
}

/* Before a write, the kernel itself reads and removes a file's capabilities, in the writer's name. */
static bool is_for_kernel(const struct xattr_call *call)
{
	return call->action != SET && call->name && strcmp(call->name, "security.capability") == 0;
}

static ssize_t call_on(const struct backing_fd *file, const struct xattr_call *call)
{
	caller_borrow_for(file->fd, "", LOAN_ALL);
	if (call->action == GET && file->handle)
		return or_errno(fgetxattr(file->fd, call->name, call->value, call->size));
	return or_errno(call_by_path(descriptor_path(file->fd).text, call));
}

/* The kernel reads these for its own checks, and would fail the application's call on any error but ENODATA. */
static bool is_read_by_kernel(const char *name)
{
	return strcmp(name, ACCESS_ACL_XATTR) == 0 || strcmp(name, "security.capability") == 0;
}

/* Finding a renamed directory again is left to a request whose ESTALE makes the kernel walk its path again. */
static int resolve_to_read(fuse_req_t request, struct node *node, const struct xattr_call *call,
			   struct backing_fd *ret_file)
{
	struct tree *tree = &filesystem_of(request)->tree;
	bool is_programs = call->action != GET || !is_read_by_kernel(call->name);
	int r = resolve_node_as_known(tree, request, node, is_programs, ret_file);
	if (r < 0)
		return r == -ENOENT ? -ESTALE : r;
	return is_programs ? resolve_credit_group(tree, request, node, ret_file->fd) : 0;
}

static ssize_t read_xattr(fuse_req_t request, fuse_ino_t ino, const struct xattr_call *call)
{
	if (call->size > LARGEST_TRANSFER)
		return -E2BIG;
	AUTO_BACKING_FD(file);
	ssize_t r = resolve_to_read(request, request_node(request, ino), call, &file);
	if (r < 0)
		return r;
	r = caller_assume(is_for_kernel(call) ? NULL : request);
	if (r < 0)
		return r;
	r = call_on(&file, call);
	caller_resume();
	return r;
}

static int change_xattr(fuse_req_t request, fuse_ino_t ino, const struct xattr_call *call)
{
	AUTO_BACKING_FD(file);
	int r = request_resolve(request, request_node(request, ino), &file);
	if (r < 0)
		return r;
	r = is_for_kernel(call) ? change_begin_own(request) : change_begin(request, NULL);
	if (r < 0)
		return r;
	r = (int)call_on(&file, call);
	change_end(request);
	access_forget(&filesystem_of(request)->cache, request_node(request, ino)); /* an ACL sets the mode */
	return r;
}

static void reply_value(fuse_req_t request, const struct xattr_call *call, ssize_t result)
{
	if (result < 0)
		reply_status(request, (int)result);
	else if (call->size == 0)
		fuse_reply_xattr(request, result);
	else
		fuse_reply_buf(request, call->value, result);
}

static void on_getxattr(fuse_req_t request, fuse_ino_t ino, const char *name, size_t size)
{
	if (own_xattr_serve(request, request_node(request, ino), name, size))
		return;
	struct xattr_call call = { .action = GET, .name = name, .value = request_scratch(), .size = size };
	ssize_t r = read_xattr(request, ino, &call);
	if ((r == -EOPNOTSUPP || r == -ESTALE) && is_read_by_kernel(name))
		r = -ENODATA;
	bool shows_acl = strcmp(name, ACCESS_ACL_XATTR) == 0 && size > 0 && (r >= 0 || r == -ENODATA);
	if (shows_acl)
		acl_note_shown(&filesystem_of(request)->cache, request_node(request, ino), call.value, r < 0 ? 0 : r);
	reply_value(request, &call, r);
}

static void on_listxattr(fuse_req_t request, fuse_ino_t ino, size_t size)
{
	struct xattr_call call = { .action = LIST, .value = request_scratch(), .size = size };
	reply_value(request, &call, read_xattr(request, ino, &call));
}

static void on_setxattr(fuse_req_t request, fuse_ino_t ino, const char *name, const char *value, size_t size, int flags)
{
	struct xattr_call call = { .action = SET, .name = name, .value = (void *)value, .size = size, .flags = flags };
	reply_status(request, change_xattr(request, ino, &call));
}

static void on_removexattr(fuse_req_t request, fuse_ino_t ino, const char *name)
{
	reply_status(request, change_xattr(request, ino, &(struct xattr_call){ .action = REMOVE, .name = name }));
}

void xattr_operations(struct fuse_lowlevel_ops *operations)
{
	operations->getxattr = on_getxattr;
	operations->listxattr = on_listxattr;
	operations->setxattr = on_setxattr;
	operations->removexattr = on_removexattr;
}
