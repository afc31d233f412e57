/* Taking a mount out of the mount table, without a word to its daemon. */
#pragma once

/* As `umount -l`; for a user other than root, through fusermount3. Returns 0 or -errno. */
int unmount_detach(const char *mountpoint);
/* As plain `umount`, for root. Returns 0 or -errno: -EBUSY while the mount is in use, or any copy that it has
 * propagated to another mount namespace. */
int unmount_if_unused(const char *mountpoint);
