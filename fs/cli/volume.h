/* Decides which volume a backing belongs to, and whether this mount may use it. */
#pragma once

#include "fs/cli/options.h"
#include "fs/cli/preflight.h"
#include "lockclient/http/transport.h"
#include "support/marker.h"

/* Finds the marker, or makes the backing a new volume. `service` is the one that the named servers gave, or 0 with
 * -o local. Before it makes a volume it waits, for at most a lease, for the service's mounts to check their markers.
 * It sets `places->backing.ignores_case`. Returns 0, or -errno after logging why. */
int volume_open(struct places *places, const struct options *options, uint64_t service,
		const struct transport_config *transport, struct found_marker *ret_found);
