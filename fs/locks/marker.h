/* Passes the lock service's roll calls to the health check, and its findings back. */
#pragma once

#include "fs/locks/internal.h"

/* Call once the lock client has started. */
void marker_report_checks(struct locks *locks);
/* The client's `check_marker` hook. */
uint64_t marker_start_check(struct locks *locks);
