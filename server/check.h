/* latchd --check: finds what would stop latchd from starting. It changes nothing, and a latchd may be running. */
#pragma once

#include "server/options.h"

/* Each logs every fault, and returns an exit status. */

int check_options(const struct server_options *options);
/* Checks the flags of latchd.service. If it is root, the process becomes the service's user for good. */
int check_service(void);
