/* What the end of a mount owes to the programs that hold locks through it. They go on writing by name, and once their
 * locks have passed on, only a dead mount keeps them off the files. */
#pragma once

#include "fs/fuse/mount.h"

/* Before a stop that was asked for. A detached mount goes on serving until its holders are done. */
void ending_serve_holders(struct mount *mount);

/* The first step of a stop, once grants are refused. It kills the holders with onlost=kill. It returns when a dead
 * mount would keep off any that are left, or when none is. Meanwhile it raises `progress`. */
void ending_settle_holders(struct mount *mount, atomic_ullong *progress);

/* Whether the mount point may be uncovered. If it is left dead, this logs why. */
bool ending_may_unmount(struct mount *mount);
