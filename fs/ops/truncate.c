#include "fs/ops/truncate.h"

#include "fs/cache/coherent.h"
#include "fs/ops/filesystem.h"

int truncation_begin(struct truncation *truncation, fuse_req_t request, struct node *node, int fd, bool sets_size)
{
	if (!sets_size && !is_coherent(node))
		return 0;
	enum sharing sharing;
	struct filesystem *filesystem = filesystem_of(request);
	int r = token_open(filesystem->locks, node, fd, &sharing, &truncation->token);
	if (r < 0)
		return r;
	node_ref(&filesystem->tree, node);
	truncation->filesystem = filesystem;
	truncation->node = node;
	return token_use_begin(&truncation->use, truncation->token, request, USE_TRUNCATE, 0, 0);
}

void truncation_note_size(struct truncation *truncation, off_t size)
{
	truncation->node->kernel_size = size;
	struct wal_access access = wal_access_begin(token_wal_guard(truncation->token), size, SIZE_MAX);
	wal_access_forget(&access, size, SIZE_MAX);
	wal_access_end(&access);
}

void truncation_end(struct truncation *truncation)
{
	token_use_end(&truncation->use);
	if (!truncation->filesystem)
		return;
	token_close(truncation->filesystem->locks, truncation->node, truncation->token);
	node_unref(&truncation->filesystem->tree, truncation->node);
}
