#include "fs/cache/size.h"

#include "fs/backing/descriptor.h"
#include "fs/cache/coherent.h"
#include "fs/cache/gather.h"
#include "fs/cache/kernel.h"
#include "fs/cache/own_mount.h"
#include "fs/tree/successor.h"

#include <errno.h>
#include <fcntl.h>

enum { SIZE_TRIES = 16, RESIZE_MS = 5000 };

/* The kernel shows a stat the reply to its GETATTR, but does not always keep it:
 *
 *   stat     notes the inode's attr_version, and sends GETATTR
 *   other    writes or invalidates, which raises attr_version
 *   stat     gets the reply, and leaves i_size alone
 *
 * So what it has cached is read back. Returns that size, or -errno. */
static off_t stat_until_cached(int fd)
{
	for (int tries = 0; tries < SIZE_TRIES; tries++) {
		struct statx fresh;
		if (statx(fd, "", AT_EMPTY_PATH | AT_STATX_FORCE_SYNC, STATX_SIZE, &fresh) < 0)
			return -errno;
		off_t cached = own_mount_cached_size(fd);
		if (cached < 0 || cached == (off_t)fresh.stx_size)
			return cached;
	}
	return -EAGAIN;
}

int size_renew(struct cache *cache, struct node *node)
{
	if (is_coherent(node))
		return coherent_renew_size(cache, node);
	int r = kernel_enter(cache);
	if (r < 0)
		return r;
	int fd = own_mount_open(cache, node);
	off_t size = fd < 0 ? fd : stat_until_cached(fd);
	descriptor_done(&fd);
	kernel_leave(cache);
	if (size < 0)
		return (int)size;
	node->kernel_size = size;
	return 0;
}

bool size_is_checked(struct cache *cache, struct node *node)
{
	return cached_node_of(node)->sized == cache->generation || coherence_of(node)->has_token;
}

int size_settle(struct cache *cache, struct node *node, int measured, const struct stat *attributes,
		uint64_t generation)
{
	bool is_gone =
		measured == -ESTALE || measured == -ENOENT; /* such a file has no size, and can still be locked */
	if (measured < 0 && !is_gone)
		return measured;
	bool is_right = is_gone || attributes->st_size == node->kernel_size;
	int r = is_right ? 0 : size_renew(cache, node);
	if (r == 0)
		cached_node_of(node)->sized = generation;
	/* A file can still be locked if the mount point no longer leads here. So can one whose size never stands still,
	 * as writers on this host are appending to it. The next grant tries again. */
	bool keeps_changing = r == -EAGAIN;
	return own_mount_is_out_of_reach(r) || keeps_changing ? 0 : r;
}

int size_check(struct cache *cache, struct handle *handle)
{
	uint64_t generation = cache->generation;
	if (size_is_checked(cache, handle->node))
		return 0;
	gather_send_file(cache, handle->node);
	struct attributes attributes;
	int measured = successor_stat(cache->setup.tree, handle, &attributes);
	return size_settle(cache, handle->node, measured, &attributes.stat, generation);
}

static void renew(struct cache *cache, struct node *node, off_t unused)
{
	(void)size_renew(cache, node); /* the reply that follows usually sets it too */
}

/* read(2) and lseek(2) go on with the old i_size if the kernel drops the reply to their GETATTR, so it is set first, by
 * a stat through the mount. That can deadlock:
 *
 *   lseek    holds the file's i_rwsem, and waits for this reply
 *   rename   holds the directory's i_rwsem, and waits for the file's
 *   stat     waits for the directory's
 *
 * So it runs on another thread, and the reply goes after RESIZE_MS in any case. */
void size_renew_for_io(struct cache *cache, struct node *node, off_t size)
{
	if (node->kernel_size != size)
		kernel_try_on(cache, node, renew, 0, RESIZE_MS);
}
