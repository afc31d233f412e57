/* latchd's life: start-up, the event loop, signals and the end. */
#pragma once

#include "core/error.h"
#include "server/options.h"

/* Serves until SIGTERM, SIGINT or the end of a drain. Returns 0, or -errno with one line in `error`. */
int daemon_run(const struct server_options *options, char error[ERROR_BYTES]);
