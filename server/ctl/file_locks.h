/* The locks of one file, as its mount lists them for anyone who may open it. That needs no key. */
#pragma once

#include "server/ctl/service.h"

/* Returns false, having printed nothing, if the servers are to be asked directly instead. */
bool file_locks_print(const struct service *service, enum exit_status *ret_status);
