/* GET /metrics, in Prometheus's text format. No metric names a host or a file, so the route needs no key. */
#pragma once

#include "server/api/api.h"

void metrics_serve(struct api *api, struct call *call);
