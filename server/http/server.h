/* The HTTP server, on libmicrohttpd. It runs in its caller's one thread, and a call may be answered at any later time.
 */
#pragma once

#include "core/error.h"
#include "core/wire_head.h"
#include "server/http/connections.h"
#include "support/keyring.h"

#include <jansson.h>

enum { PEER_ADDRESS_BYTES = 64 };

struct certificate;
struct http;

/* One request, from its last byte until it is answered. */
struct call {
	/* Good only during the `request` hook. */
	const char *method, *path;
	const char *seal; /* or NULL */
	const char *body;
	size_t length;
	struct wire_head *last_head; /* the connection's, for the hook to keep up */

	/* For the hook to set; all zero at first. */
	bool sealed; /* the answer is sealed with `seal_context` */
	struct seal_context seal_context;
	uint64_t client;   /* who the request says it is from */
	bool trust_client; /* the answer accepts that; see connections.h */
};

struct http_hooks {
	void *context;
	/* Under overload, every other call waits for its turn behind these. */
	bool (*is_urgent)(const struct call *call);
	void (*request)(void *context, struct call *call);
	/* The peer of an unanswered call has gone. The call still needs its answer. */
	void (*hangup)(void *context, struct call *call);
};

struct http_statistics {
	const struct connections *connections;
	uint64_t responses[6]; /* by the status's first digit */
	uint64_t deferred;
};

/* Takes over `listener` and `certificate`, which may be NULL, also when it fails.
 * Returns 0, or -errno with one line in `error`. */
int http_start(int listener, struct certificate *certificate, unsigned max_connections, const struct http_hooks *hooks,
	       struct http **ret_http, char error[ERROR_BYTES]);
/* Every call must have been answered. The hooks are not called again. */
void http_stop(struct http *http);
/* Takes over `certificate`, for the connections to come. */
void http_set_certificate(struct http *http, struct certificate *certificate);
const struct http_statistics *http_statistics(const struct http *http);

/* Makes http_run also end its wait when `fd` is readable. Returns 0 or -errno. */
int http_watch(struct http *http, int fd, bool *readable);
/* Waits up to `timeout_ms` for work, and does some. Sets the flags of watched descriptors. Returns 0 or -errno. */
int http_run(struct http *http, int timeout_ms);

/* For people to read. Returns `out`. */
const char *http_peer_address(const struct call *call, char out[PEER_ADDRESS_BYTES]);

/* Exactly one of these answers a call. They take over `body`, and close the connection if it is NULL. */
void http_answer(struct call *call, unsigned status, const char *type, char *body, size_t length);
void http_answer_json(struct call *call, unsigned status, json_t *body);
__attribute__((format(printf, 3, 4))) void http_refuse(struct call *call, unsigned status, const char *format, ...);
