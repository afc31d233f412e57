#include "fs/ops/dirsync.h"

#include "fs/backing/descriptor.h"

#include <fcntl.h>
#include <unistd.h>

static int sync_whole_backing(struct tree *tree)
{
	AUTO_BACKING_FD(root);
	int r = backing_fd_of_root(tree, &root);
	return r < 0 ? r : or_errno(syncfs(root.fd));
}

int dirsync_after_change(fuse_req_t request, int directory_fd)
{
	struct filesystem *filesystem = filesystem_of(request);
	if (!filesystem->config->syncs_directories)
		return 0;
	int fd = descriptor_open(NULL, directory_fd, "", O_RDONLY | O_DIRECTORY | O_CLOEXEC, 0);
	if (fd == -EACCES) /* a directory can be writable and not readable */
		return sync_whole_backing(&filesystem->tree);
	if (fd < 0)
		return fd;
	int r = or_errno(fsync(fd));
	close(fd);
	return r == -EINVAL ? 0 : r; /* the backing has no such call */
}
