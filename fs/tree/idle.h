/* The files that the kernel merely remembers. */
#pragma once

#include "fs/tree/node.h"

/* Visits the latest name of each node that is no directory and is not open, but for the `spared` newest nodes. It
 * holds no lock meanwhile, and stops early if memory is short. */
void idle_each_name(struct tree *tree, size_t spared,
		    void (*visit)(void *context, fuse_ino_t directory, const char *name), void *context);
