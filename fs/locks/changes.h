/* Change notices, between the mount's files and the lock client. */
#pragma once

#include "fs/locks/internal.h"

/* For lock_client_hooks.changed. */
bool changes_take(struct locks *locks, enum change_kind kind, const char *key, int64_t made_by_ms);
