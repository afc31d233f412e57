/* What latchd's routes share. All of it belongs to the one event thread. */
#pragma once

#include "server/api/tickets.h"
#include "server/authority/authority.h"
#include "server/http/server.h"
#include "server/store/store.h"
#include "support/keyring.h"

struct api {
	/* The daemon opens these before the first request, and closes them after the last. */
	struct http *http;
	struct store *store;
	struct authority *authority;
	struct keyring *keys, *admin_keys; /* either may be NULL */
	int64_t started_ms;

	/* These start as zero. */
	struct tickets tickets;
	bool draining;		 /* drain.c */
	struct call *drain_call; /* answered when the drain ends */
	uint64_t unauthorized, failed_reloads;
};

/* One of granting, starting, recovering, unconfirmed and draining. */
const char *api_state(const struct api *api);
