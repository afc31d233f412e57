#include "fs/cache/uncached.h"

#include "fs/cache/kernel.h"

#include <fcntl.h>
#include <unistd.h>

enum { DROP_MS = 5000 };

void uncached_open(struct cache *cache, struct handle *handle, struct fuse_file_info *info)
{
	int access = info->flags & O_ACCMODE;
	bool keeps_its_mappings = access == O_WRONLY || cache->kernel.maps_uncached;
	if ((info->flags & O_APPEND) && access != O_RDONLY && keeps_its_mappings)
		info->direct_io = true;
	cached_handle_of(handle)->is_uncached = info->direct_io;
}

void uncached_note_pages(struct node *node, off_t end)
{
	_Atomic off_t *cached_end = &cached_node_of(node)->cached_end;
	off_t known = *cached_end;
	while (known < end && !atomic_compare_exchange_weak(cached_end, &known, end))
		continue;
}

/* A READ that has noted its pages before `cached_end` falls has them in the cache, locked. So the invalidation waits
 * for it, and drops them. A later one raises `cached_end` again. */
static void drop(struct cache *cache, struct node *node, off_t start)
{
	if (kernel_enter(cache) < 0)
		return;
	off_t end = atomic_exchange(&cached_node_of(node)->cached_end, start);
	int r = fuse_lowlevel_notify_inval_inode(cache->kernel.session, node_id(cache->setup.tree, node), start, 0);
	kernel_leave(cache);
	if (r < 0)
		uncached_note_pages(node, end);
}

/* The kernel's own drop is not enough. Before Linux 6.6 there is none, and since then it comes before the WRITE:
 *
 *   write   drops the last page, and sends WRITE
 *   read    caches that page again, with zeros after the old end of the file
 *   write   lands, and the size grows over the zeros
 */
void uncached_drop_from(struct cache *cache, struct node *node, off_t offset)
{
	off_t start = offset - offset % sysconf(_SC_PAGESIZE);
	if (cached_node_of(node)->cached_end <= start)
		return;
	if (!kernel_try_on(cache, node, drop, start, DROP_MS))
		cache->suspicions++; /* the next holder must not see the old pages, however slow the drop is */
}
