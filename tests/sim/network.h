/* Carries requests and replies between hosts and servers, as well or as badly as the weather says. */
#pragma once

#include "tests/sim/hosts.h"
#include "tests/sim/servers.h"

/* In calm and benign weather, and once healed, no message takes longer than this and the distance. */
#define GOOD_LATENCY MS(2)

/* How much longer each message to or from the first host takes. */
int64_t network_distance(void);

void network_setup(void);
/* Sends the request. The host hears of its outcome at most once, through host_on_outcome. */
struct exchange *network_send(struct host *host, const struct ticket *ticket, const struct request *request);
/* The host has stopped waiting, so the server may notice that the connection has closed. */
void network_abandon(struct exchange *exchange);

/* The authority's reply hook. */
void network_reply(void *server, void *connection, const struct reply *reply);

/* Loses all that goes one way between the two, for this long. */
void network_cut(const struct host *host, const struct server *server, bool upwards, int64_t duration);
