/* The kernel keeps a lock on a directory to itself, so it holds on this host alone. It cannot be routed, but it shows
 * in /proc/locks, which is read while a directory stays open. Neither function blocks. */
#pragma once

#include "fs/locks/locks.h"

void directories_note_open(struct locks *locks, struct handle *handle);
void directories_note_close(struct locks *locks, struct handle *handle);
