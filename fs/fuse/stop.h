/* The end of a mount. */
#pragma once

#include "fs/fuse/mount.h"

/* Publishes, releases every lock, and ends every thread. Returns false if a step made no progress for a while,
 * as when the backing hangs. The mount is then detached, but threads still use it, and the process must end. */
bool mount_stop(struct mount *mount);
