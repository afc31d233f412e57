/* Finds a request's route, checks its key, and carries /v1/exchange to the authority and back. */
#pragma once

#include "server/api/api.h"

/* The hooks of server/http/server.h. Their context is the `struct api`. */
bool route_is_urgent(const struct call *call);
void route_request(void *context, struct call *call);
void route_hangup(void *context, struct call *call);

/* The authority's reply hook. */
void route_reply(void *context, void *connection, const struct reply *reply);
