#include "fs/fuse/init.h"

#include "fs/ops/request.h"

#include <fcntl.h>
#include <linux/fuse.h>
#include <sys/uio.h>
#include <unistd.h>

/* The backing clears set-id bits itself. Unless told so, the kernel asks for an xattr before every write. */
static const uint64_t clears_privileges = FUSE_HANDLE_KILLPRIV | FUSE_HANDLE_KILLPRIV_V2;
static const uint64_t maps_uncached = 1ULL << 36; /* FUSE_DIRECT_IO_ALLOW_MMAP */

enum { PROTOCOL_OF_LINUX_6_16 = 44 };

static _Thread_local uint64_t features_to_add;

/* Without AUTO_INVAL_DATA, a read within a file's old size would not ask for the new one, and could show zeros. */
void init_negotiate(void *context, struct fuse_conn_info *connection)
{
	struct filesystem *filesystem = context;
	unsigned wanted = FUSE_CAP_ASYNC_READ | FUSE_CAP_ASYNC_DIO | FUSE_CAP_ATOMIC_O_TRUNC |
			  FUSE_CAP_AUTO_INVAL_DATA | FUSE_CAP_DONT_MASK | FUSE_CAP_FLOCK_LOCKS | FUSE_CAP_POSIX_LOCKS |
			  FUSE_CAP_PARALLEL_DIROPS | FUSE_CAP_SPLICE_WRITE | FUSE_CAP_IOCTL_DIR;
	if (!filesystem->policy.is_remote) /* or each entry would cost a round trip */
		wanted |= FUSE_CAP_READDIRPLUS | FUSE_CAP_READDIRPLUS_AUTO;
	if (filesystem->config->allow_other)
		wanted |= FUSE_CAP_POSIX_ACL;
	connection->want = wanted & connection->capable;
	connection->max_write = LARGEST_TRANSFER;
	connection->max_background = MOST_BACKGROUND_REQUESTS;
	filesystem->cache.kernel.can_expire = connection->capable & FUSE_CAP_EXPIRE_ONLY;
}

static ssize_t send_reply(int fd, struct iovec *parts, int count, void *context)
{
	if (features_to_add && count == 2 && parts[1].iov_len >= sizeof(struct fuse_init_out)) {
		struct fuse_init_out *reply = parts[1].iov_base;
		reply->flags |= (uint32_t)features_to_add;
		reply->flags2 |= (uint32_t)(features_to_add >> 32);
	}
	return writev(fd, parts, count);
}

static ssize_t receive(int fd, void *buffer, size_t size, void *context)
{
	return read(fd, buffer, size);
}

static ssize_t send_spliced(int from, off_t *from_offset, int to, off_t *to_offset, size_t size, unsigned flags,
			    void *context)
{
	return splice(from, from_offset, to, to_offset, size, flags);
}

int init_prepare(struct mount *mount)
{
	static const struct fuse_custom_io io = { .writev = send_reply, .read = receive, .splice_send = send_spliced };
	return fuse_session_custom_io(mount->session, &io, fuse_session_fd(mount->session));
}

/* libfuse 3.14 does not pass FUSE_CAP_PARALLEL_DIROPS on, and without it one lookup holds up its whole directory. */
void init_serve(struct mount *mount, const struct fuse_buf *request)
{
	const struct fuse_init_in *offer = (const void *)((const struct fuse_in_header *)request->mem + 1);
	uint64_t offered = offer->flags | (offer->flags & FUSE_INIT_EXT ? (uint64_t)offer->flags2 << 32 : 0);
	features_to_add = offered & (clears_privileges | maps_uncached | FUSE_PARALLEL_DIROPS | FUSE_INIT_EXT);
	mount->filesystem.cache.kernel.maps_uncached = offered & maps_uncached;
	mount->filesystem.cache.kernel.awaits_write_backs = offer->minor >= PROTOCOL_OF_LINUX_6_16;
	fuse_session_process_buf(mount->session, request);
	features_to_add = 0;
}
