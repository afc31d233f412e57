/* What latchctl status prints. */
#pragma once

#include "server/ctl/health.h"

/* `worst` is one of `checks`. With `lists_mounts`, the JSON has each of them too. */
enum exit_status status_print(const struct health *checks, size_t count, const struct health *worst, bool lists_mounts);
