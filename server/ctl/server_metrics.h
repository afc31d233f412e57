/* What a server tells Prometheus and leaves out of its status. */
#pragma once

#include "server/ctl/service.h"

struct server_metrics {
	uint64_t state_unwritable, foreign_requests, joins;
};

/* A metric that the server does not give is 0, as when a proxy keeps /metrics to itself. Call it after
 * service_find_members, which chooses the CA. */
struct server_metrics metrics_fetch(const struct service *service, const char *address);
