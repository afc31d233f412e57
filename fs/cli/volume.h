/* Decides which volume a backing belongs to, and whether this mount may use it. */
#pragma once

#include "fs/cli/options.h"
#include "fs/cli/preflight.h"
#include "support/marker.h"

/* Finds the marker, or makes the backing a new volume. `service` is the one that the named servers gave, or 0 with
 * -o local. Returns 0, or -errno after logging why. */
int volume_open(const struct places *places, const struct options *options, uint64_t service,
		struct found_marker *ret_found);
