/* Leaving the caller behind, but only once the mount works. */
#pragma once

#include <stdbool.h>

/* Call before any thread starts. The calling process never returns: it exits with 0 at daemonize_detach, or else
 * with its child's status. The child gets a descriptor that leads to it, or -errno. Of the inherited ones it
 * keeps the standard streams and `kept_fd`, which may be -1. */
int daemonize_fork(int kept_fd);

/* Sleeps. Returns false as soon as the caller has given up waiting. With -1 for `caller`, it only sleeps. */
bool daemonize_pause(int caller, int milliseconds);

/* Lets go of the terminal and the standard streams, and lets the caller exit. Returns -EPIPE if it has given up. */
int daemonize_detach(int caller);
