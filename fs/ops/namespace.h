#pragma once

#include "fs/ops/filesystem.h"

/* Returns whether the name is its file's last. A remote backing hides a file that is still open in place of removing
 * it, so the close that the application has already made gets time to arrive. */
bool namespace_prepare_removal(struct filesystem *filesystem, struct node *parent, const char *name);
