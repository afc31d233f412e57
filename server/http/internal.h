/* What server.c and call.c share. */
#pragma once

#include "server/http/server.h"

#include <microhttpd.h>

enum {
	TURN_MS = 5, /* of work that is not urgent, between two looks at the sockets */
	MAX_WATCHES = 4,
};

enum phase { PHASE_IDLE, PHASE_READING, PHASE_DEFERRED, PHASE_SERVING, PHASE_ANSWERED };

struct connection {
	struct call call; /* first, so that a call leads to its connection */
	struct caller caller;
	struct http *http;
	struct MHD_Connection *handle;
	struct certificate *certificate;
	enum phase phase;
	bool suspended, watched, hung_up;
	TAILQ_ENTRY(connection) in_backlog; /* in PHASE_DEFERRED */
	char *body;
	size_t capacity; /* of `body` */
	struct wire_head last_head;
	unsigned status;
	struct MHD_Response *response; /* in PHASE_ANSWERED; NULL closes the connection */
};

struct http {
	struct MHD_Daemon *daemon;
	struct http_hooks hooks;
	struct certificate *certificate;
	struct connections connections;
	struct http_statistics statistics;
	int epoll; /* an event's data is NULL for the daemon, an entry of `watches`, or a connection */
	bool *watches[MAX_WATCHES];
	size_t watch_count;
	TAILQ_HEAD(, connection) backlog[2]; /* indexed by `trusted` */
	int64_t turn_ends_ms, looked_ms;
	bool resumed, stopping;
};

/* libmicrohttpd's access handler and its notice of completion. */
enum MHD_Result call_advance(void *context, struct MHD_Connection *handle, const char *path, const char *method,
			     const char *version, const char *data, size_t *size, void **request_context);
void call_completed(void *context, struct MHD_Connection *handle, void **request_context,
		    enum MHD_RequestTerminationCode why);
void call_hangup(struct connection *connection);

bool backlog_waits(const struct http *http);
void backlog_serve(struct http *http);
void backlog_abandon(struct http *http);
