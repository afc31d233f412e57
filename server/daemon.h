/* What latchd's routes share. All of it belongs to the one event thread. */
#pragma once

#include "server/api/tickets.h"
#include "server/http/server.h"
#include "server/options.h"

struct daemon {
	const struct server_options *options;
	struct keyring *keys, *admin_keys; /* either may be NULL */
	struct authority *authority;
	struct store *store;
	struct http *http;
	struct tickets tickets;
	int64_t started_ms;
	bool draining;
	struct call *drain_call; /* answered when the drain ends */
	uint64_t unauthorized, failed_reloads;
};

/* Serves until SIGTERM, SIGINT or the end of a drain. Returns 0, or -errno with one line in `error`. */
int daemon_run(const struct server_options *options, char error[ERROR_BYTES]);

/* Starts handing this member's slots over, unless it has begun. Returns 0, or -errno with one line in `error`. */
int daemon_drain(struct daemon *daemon, char error[ERROR_BYTES]);
/* One of granting, starting, recovering, unconfirmed and draining. */
const char *daemon_state(const struct daemon *daemon);
