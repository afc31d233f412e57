/* Changes a running mount's options. */
#include "fs/ops/operations.h"

void reconfigure_operations(struct fuse_lowlevel_ops *operations)
{
}
