#include "fs/locks/numbering.h"

#include "support/backing.h"
#include "support/log.h"

#include <errno.h>
#include <stdio.h>

enum numbering numbering_of(const struct filesystem_config *config, const struct node *node)
{
	if (config->keys == KEYS_PATH || node->identity.device == config->marker_device)
		return NUMBERING_INODE;
	return config->session.local ? NUMBERING_DEVICE_AND_INODE : node->numbering;
}

static bool key_leaves_device_out(const struct filesystem_config *config, const struct node *node)
{
	bool is_on_other_device = config->keys == KEYS_INODE && node->identity.device != config->marker_device;
	return is_on_other_device && numbering_of(config, node) == NUMBERING_INODE;
}

bool numbering_may_share_key(const struct filesystem_config *config, const struct node *node)
{
	return config->keys == KEYS_PATH || node->handle_hash != 0 || key_leaves_device_out(config, node);
}

uint64_t numbering_owner(const struct filesystem_config *config, const struct node *node, uint64_t owner)
{
	const uint64_t golden_ratio = 0x9e3779b97f4a7c15;
	uint64_t device = key_leaves_device_out(config, node) ? node->identity.device : 0;
	return owner ^ node->identity.variant ^ device * golden_ratio;
}

/* Not whether it exports anything now: that comes and goes, and a key must not change under its holder.
 * Returns 1, 0 or -errno. */
static int kernel_has_nfs_server(void)
{
	FILE *types = fopen("/proc/filesystems", "re");
	if (!types)
		return -errno;
	bool found = false;
	for (char line[128]; !found && fgets(line, sizeof line, types);)
		found = strcmp(line, "nodev\tnfsd\n") == 0;
	bool failed = ferror(types);
	fclose(types);
	return failed ? -EIO : found;
}

/* Returns an enum numbering, or -errno. */
static int probe(int fd)
{
	struct backing backing;
	int r = backing_probe(fd, &backing);
	if (r < 0)
		return r;
	int may_be_shared = backing.family == BACKING_LOCAL ? kernel_has_nfs_server() : true;
	if (may_be_shared < 0)
		return may_be_shared;
	if (!may_be_shared)
		return NUMBERING_DEVICE_AND_INODE;
	return backing.inodes_agree ? NUMBERING_INODE : NUMBERING_NONE;
}

void numbering_learn(const struct filesystem_config *config, struct node *node, int fd)
{
	if (numbering_of(config, node) != NUMBERING_UNKNOWN)
		return;
	int r = probe(fd);
	if (r < 0)
		log_warning("cannot tell which file system a file below the backing is on: %s", strerror(-r));
	else
		node->numbering = r;
}
