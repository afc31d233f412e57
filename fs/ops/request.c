#include "fs/ops/request.h"

#include <assert.h>

static _Thread_local char *lent_scratch;
static _Thread_local enum request_origin present_origin;

void request_lend_scratch(char *scratch)
{
	lent_scratch = scratch;
}

char *request_scratch(void)
{
	assert(lent_scratch);
	return lent_scratch;
}

void request_set_origin(enum request_origin origin)
{
	present_origin = origin;
}

enum request_origin request_origin(void)
{
	return present_origin;
}

struct node *request_node(fuse_req_t request, fuse_ino_t ino)
{
	return node_of(&filesystem_of(request)->tree, ino);
}

int request_resolve(fuse_req_t request, struct node *node, struct backing_fd *ret_file)
{
	struct tree *tree = &filesystem_of(request)->tree;
	int r = resolve_node(tree, request, node, ret_file, NULL);
	if (r < 0)
		return r == -ENOENT ? -ESTALE : r;
	return resolve_credit_group(tree, request, node, ret_file->fd);
}

void reply_status(fuse_req_t request, int result)
{
	assert(result <= 0);
	if (result == -ESTALE)
		detour_note_estale(request);
	if (result == -ENOTCONN)
		health_suspect(filesystem_of(request)->health);
	/* ENOSYS from the backing would make the kernel stop sending that kind of request. */
	fuse_reply_err(request, result == -ENOSYS ? EOPNOTSUPP : -result);
}
