/* Calls to etcd's JSON gateway: its URLs in turn, TLS and logging in. One thread at a time; every call blocks. */
#pragma once

#include "core/error.h"
#include "server/store/store.h"

#include <jansson.h>

struct gateway;

/* Checks the options, and sends nothing. Returns 0, or -errno with one line in `error`. */
int gateway_open(const struct etcd_options *options, int64_t timeout_ms, struct gateway **ret_gateway,
		 char error[ERROR_BYTES]);
void gateway_close(struct gateway *gateway);

/* Takes `request`, which is NULL if memory was short. After a failure, the next call goes to the next URL.
 * Returns 0 with a reply to release, or -errno with one line in `error`: -EACCES if etcd refused this client or
 * cannot be trusted, -ENOENT if it does not know a lease. */
int gateway_call(struct gateway *gateway, const char *path, json_t *request, json_t **ret_reply,
		 char error[ERROR_BYTES]);
/* From any thread: ends the call in flight, and every later one. */
void gateway_abort(struct gateway *gateway);
