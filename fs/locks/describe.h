/* Tells a server who is behind this mount's locks and waits: the user, the command line, and the process that has a
 * lock now. It is done only for a listing. */
#pragma once

#include "fs/locks/locks.h"

/* For lock_client_hooks.start_describing. */
void describe_soon(struct locks *locks);
