#include "fs/fuse/prune.h"

#include "core/container_of.h"
#include "fs/cache/kernel.h"
#include "fs/fuse/mount.h"
#include "fs/locks/fence.h"
#include "fs/tree/idle.h"

#include <string.h>

static void detach_name(void *context, fuse_ino_t directory, const char *name)
{
	struct mount *mount = context;
	if (kernel_enter(&mount->filesystem.cache) < 0)
		return;
	/* If it fails, the kernel has forgotten the name already. */
	(void)fuse_lowlevel_notify_inval_entry(mount->session, directory, name, strlen(name));
	kernel_leave(&mount->filesystem.cache);
}

/* Detaching a name also removes any mount on it, as a container may have. So it is the way only for a daemon that
 * cannot remount, and only for files. */
static void prune(struct job *job)
{
	struct mount *mount = CONTAINER_OF(job, struct mount, pruner.job);
	struct filesystem *filesystem = &mount->filesystem;
	int r = kernel_enter(&filesystem->cache);
	if (r == 0) {
		workers_expect_wait(&mount->workers);
		r = connection_drop_unused_names(&mount->connection);
		kernel_leave(&filesystem->cache);
	}
	if (r < 0)
		idle_each_name(&filesystem->tree, (size_t)filesystem->config->cache_files / 2, detach_name, mount);
	mount->pruner.links = filesystem->tree.links_recorded;
	mount->pruner.is_running = false;
}

/* The kernel's FORGETs come later, and files in use stay. So the next time waits for enough lookups. */
void prune_if_needed(struct mount *mount)
{
	struct filesystem *filesystem = &mount->filesystem;
	uint64_t limit = filesystem->config->cache_files;
	if (filesystem->tree.node_count <= limit || filesystem->tree.links_recorded - mount->pruner.links < limit / 4)
		return;
	/* A remount writes mapped pages back, and would keep sync(2) waiting while those wait in the fence. */
	if (filesystem->phase != MOUNT_SERVING || fence_has_doubt(filesystem->locks))
		return;
	if (atomic_exchange(&mount->pruner.is_running, true))
		return;
	mount->pruner.job.run = prune;
	pool_add(&filesystem->pool, &mount->pruner.job);
}
