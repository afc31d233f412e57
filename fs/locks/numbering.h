/* How hosts agree on the inode key of a file that is on another device than the volume's root: in a btrfs subvolume,
 * or on a file system that is mounted below. */
#pragma once

#include "fs/tree/node.h"

enum numbering {
	NUMBERING_UNKNOWN,
	/* With no server, so that no other mount matters. */
	NUMBERING_DEVICE_AND_INODE,
	/* Other kernels may show the file, under device numbers of their own or, as NFS does for subvolumes, under the
	 * root's. Files of different devices then share a key if they share a number. */
	NUMBERING_INODE,
	/* The same, but every mount on this kernel sees one device number for it. */
	NUMBERING_LOCAL_INODE,
	/* Each host makes up its own inode numbers. */
	NUMBERING_NONE,
};

enum numbering numbering_of(const struct filesystem_config *config, const struct node *node);

/* Whether another file that is open here may have the node's key. */
bool numbering_may_share_key(const struct filesystem_config *config, const struct node *node);
/* For a mount that names its kernel: the incarnation that each such mount gives the file. */
int32_t numbering_incarnation(const struct filesystem_config *config, const struct node *node);

/* Finds it out from any descriptor of the node's file. If that fails, it logs why and it stays unknown. Hold no lock.
 */
void numbering_learn(const struct filesystem_config *config, struct node *node, int fd);
