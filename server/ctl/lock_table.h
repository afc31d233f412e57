/* The columns of latchctl locks. */
#pragma once

#include "server/ctl/output.h"

extern const struct column lock_columns[];
