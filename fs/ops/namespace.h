#pragma once

#include "fs/ops/filesystem.h"

/* Returns whether removing the name will delete its file. A remote backing hides a file that is still open instead,
 * so the close that the application has already made gets time to arrive. */
bool namespace_prepare_removal(struct filesystem *filesystem, struct node *parent, const char *name);
