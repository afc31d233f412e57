/* For LD_PRELOAD in a FUSE daemon: each thread sleeps, as if it were preempted, where that lets others overtake it.
 *
 * - After a reply to the kernel. The caller may then close and remove the file, and the kernel sends RELEASE and FORGET
 *   to other threads. So a sanitizer sees whatever a handler uses after its reply without a reference.
 * - After a write to the backing, which may still be on its way to the file server.
 */
#include <dlfcn.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <linux/major.h>
#include <stdbool.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

enum { FUSE_DEVICE_MINOR = 229, LINGER_US = 50000 };

typedef ssize_t pwrite_function(int, const void *, size_t, off64_t);
typedef ssize_t writev_function(int, const struct iovec *, int);
typedef ssize_t splice_function(int, off64_t *, int, off64_t *, size_t, unsigned);

/* A stat of a file on the daemon's own mount would send it a request. */
static bool is_fuse_device(int fd)
{
	struct statx found;
	return statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_TYPE, &found) == 0 && S_ISCHR(found.stx_mode) &&
	       found.stx_rdev_major == MISC_MAJOR && found.stx_rdev_minor == FUSE_DEVICE_MINOR;
}

/* The daemon's notifications have no request, and it does not pause after them. */
static bool is_reply(const struct iovec *first)
{
	const struct fuse_out_header *header = first->iov_base;
	return first->iov_len >= sizeof *header && header->unique != 0;
}

ssize_t writev(int fd, const struct iovec *parts, int count)
{
	union {
		void *symbol;
		writev_function *function;
	} next = { dlsym(RTLD_NEXT, "writev") };
	ssize_t written = next.function(fd, parts, count);
	if (written > 0 && is_fuse_device(fd) && is_reply(parts))
		usleep(LINGER_US);
	return written;
}

ssize_t splice(int from, off64_t *from_offset, int to, off64_t *to_offset, size_t size, unsigned flags)
{
	union {
		void *symbol;
		splice_function *function;
	} next = { dlsym(RTLD_NEXT, "splice") };
	ssize_t moved = next.function(from, from_offset, to, to_offset, size, flags);
	if (moved > 0 && is_fuse_device(to))
		usleep(LINGER_US);
	return moved;
}

ssize_t pwrite64(int fd, const void *data, size_t size, off64_t offset)
{
	union {
		void *symbol;
		pwrite_function *function;
	} next = { dlsym(RTLD_NEXT, "pwrite64") };
	ssize_t written = next.function(fd, data, size, offset);
	if (written > 0)
		usleep(LINGER_US);
	return written;
}
