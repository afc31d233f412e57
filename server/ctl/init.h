/* latchctl init: makes, restores or renews the marker in a backing directory. */
#pragma once

#include "server/ctl/options.h"

bool init_options_given(const struct init_options *options);

enum exit_status command_init(const struct ctl_options *options);
