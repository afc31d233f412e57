#include "fs/locks/numbering.h"

#include "support/backing.h"
#include "support/log.h"

#include <sys/sysmacros.h>

enum numbering numbering_of(const struct filesystem_config *config, const struct node *node)
{
	if (config->keys == KEYS_PATH || node->identity.device == config->marker_device)
		return NUMBERING_INODE;
	return config->session.local ? NUMBERING_DEVICE_AND_INODE : node->numbering;
}

bool numbering_may_share_key(const struct filesystem_config *config, const struct node *node)
{
	return config->keys == KEYS_PATH || node->handle_hash != 0 || node->identity.device != config->marker_device;
}

int32_t numbering_incarnation(const struct filesystem_config *config, const struct node *node)
{
	enum { ON_VOLUMES_DEVICE = 1, MINOR_BITS = 20 };
	if (node->identity.device == config->marker_device)
		return ON_VOLUMES_DEVICE;
	dev_t device = backing_root_steady_device(config->root, node->identity.device); /* this undoes the exchange */
	uint64_t number = ((uint64_t)major(device) << MINOR_BITS) + minor(device) + ON_VOLUMES_DEVICE + 1;
	return numbering_of(config, node) == NUMBERING_LOCAL_INODE && number <= INT32_MAX ? (int32_t)number : 0;
}

/* Returns an enum numbering, or -errno. */
static int probe(int fd)
{
	struct backing backing;
	int r = backing_probe(fd, &backing);
	if (r < 0)
		return r;
	if (!backing.inodes_agree)
		return NUMBERING_NONE;
	return backing.family == BACKING_LOCAL ? NUMBERING_LOCAL_INODE : NUMBERING_INODE;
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
