#include "server/http.h"

#include "core/bounds.h"
#include "core/text.h"
#include "server/certificate.h"
#include "support/clock.h"
#include "support/log.h"

#include <errno.h>
#include <gnutls/abstract.h>
#include <microhttpd.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

enum {
	CONNECTION_MEMORY = 16 << 10, /* bounds the headers; libmicrohttpd clears it after each request */
	CLOSING_CONNECTIONS = 64,     /* dropped, but not yet closed */
	MAX_WATCHES = 4,
	MAX_EVENTS = 64,
	TURN_MS = 5,	 /* of work that is not urgent, between two looks at the sockets */
	LAST_ROUNDS = 4, /* enough to send the answers that are ready */
};

#define TLS_PRIORITIES "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1"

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
	size_t expected_length;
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
	int64_t turn_ends_ms;
	bool stopping;
};

static struct MHD_Response *make_response(const struct call *call, unsigned status, const char *type, char *body,
					  size_t length)
{
	struct MHD_Response *response = MHD_create_response_from_buffer_with_free_callback(length, body, free);
	if (!response) {
		free(body);
		return NULL;
	}
	char seal[SEAL_BYTES];
	if (call->sealed)
		seal_reply(&call->seal_context, status, body, length, seal);
	if (MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, type) == MHD_YES &&
	    (!call->sealed || MHD_add_response_header(response, SEAL_HEADER, seal) == MHD_YES))
		return response;
	MHD_destroy_response(response);
	return NULL;
}

void http_answer(struct call *call, unsigned status, const char *type, char *body, size_t length)
{
	struct connection *connection = (struct connection *)call;
	struct http *http = connection->http;
	connection->status = status;
	connection->response = body ? make_response(call, status, type, body, length) : NULL;
	if (connection->suspended)
		MHD_resume_connection(connection->handle);
	connection->suspended = false;
	connection->phase = PHASE_ANSWERED;
	http->statistics.responses[status / 100]++;
	caller_answered(&http->connections, &connection->caller, call->renewed_lease, clock_now_ms());
	caller_set_buffered(&http->connections, &connection->caller, length);
}

void http_answer_json(struct call *call, unsigned status, json_t *body)
{
	char *text = json_dumps(body, JSON_COMPACT);
	json_decref(body);
	http_answer(call, status, "application/json", text, text ? strlen(text) : 0);
}

void http_refuse(struct call *call, unsigned status, const char *format, ...)
{
	char raw[ERROR_BYTES], cause[ERROR_BYTES];
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(raw, sizeof raw, format, arguments);
	va_end(arguments);
	text_printable(cause, sizeof cause, raw);
	log_debug("refused a request with status %u: %s", status, cause);
	http_answer_json(call, status, json_pack("{ss}", "error", cause));
}

const char *http_peer_address(const struct call *call, char out[PEER_ADDRESS_BYTES])
{
	const struct connection *connection = (const struct connection *)call;
	struct sockaddr_storage address;
	socklen_t length = sizeof address;
	if (getpeername(connection->caller.fd, (struct sockaddr *)&address, &length) < 0 ||
	    getnameinfo((struct sockaddr *)&address, length, out, PEER_ADDRESS_BYTES, NULL, 0, NI_NUMERICHOST) != 0)
		snprintf(out, PEER_ADDRESS_BYTES, "an unknown address");
	return out;
}

static const char *header(const struct connection *connection, const char *name)
{
	return MHD_lookup_connection_value(connection->handle, MHD_HEADER_KIND, name);
}

/* A request can be refused only before its body is read, so the length must be known now. */
static void begin_request(struct connection *connection)
{
	const char *length = header(connection, MHD_HTTP_HEADER_CONTENT_LENGTH);
	unsigned long long expected = length ? strtoull(length, NULL, 10) : 0;
	connection->call = (struct call){ 0 };
	connection->phase = PHASE_READING;
	connection->expected_length = expected;
	if (header(connection, MHD_HTTP_HEADER_TRANSFER_ENCODING))
		http_refuse(&connection->call, MHD_HTTP_LENGTH_REQUIRED, "a request needs a Content-Length");
	else if (expected > LIMIT_BODY_BYTES)
		http_refuse(&connection->call, MHD_HTTP_CONTENT_TOO_LARGE,
			    "the body is too large: the limit is %d bytes", LIMIT_BODY_BYTES);
}

/* The buffer grows with what has arrived, so that merely announcing a large body takes no memory. */
static bool receive(struct connection *connection, const char *data, size_t size)
{
	size_t length = connection->call.length + size;
	char *body = length <= connection->expected_length ? realloc(connection->body, length) : NULL;
	if (!body)
		return false;
	memcpy(body + connection->call.length, data, size);
	connection->body = body;
	connection->call.length = length;
	caller_set_buffered(&connection->http->connections, &connection->caller, length);
	return true;
}

static void discard_body(struct connection *connection)
{
	free(connection->body);
	connection->body = NULL;
}

static void leave_backlog(struct connection *connection)
{
	TAILQ_REMOVE(&connection->http->backlog[connection->caller.trusted], connection, in_backlog);
}

static void abandon(struct connection *connection)
{
	leave_backlog(connection);
	discard_body(connection);
	http_answer(&connection->call, 0, NULL, NULL, 0);
}

static void notice_hangup(struct connection *connection)
{
	connection->hung_up = true;
	if (connection->phase == PHASE_DEFERRED)
		abandon(connection);
	else if (connection->phase == PHASE_SERVING)
		connection->http->hooks.hangup(connection->http->hooks.context, &connection->call);
}

/* libmicrohttpd ignores a suspended socket. The watch is set once, and ends when the socket is closed. */
static void suspend(struct connection *connection)
{
	struct epoll_event event = { .events = EPOLLRDHUP | EPOLLET, .data.ptr = connection };
	if (!connection->watched)
		connection->watched =
			epoll_ctl(connection->http->epoll, EPOLL_CTL_ADD, connection->caller.fd, &event) == 0;
	connection->suspended = true;
	MHD_suspend_connection(connection->handle);
	if (connection->hung_up)
		notice_hangup(connection);
}

static void serve(struct connection *connection)
{
	struct http *http = connection->http;
	connection->phase = PHASE_SERVING;
	caller_serve(&http->connections, &connection->caller);
	http->hooks.request(http->hooks.context, &connection->call);
	discard_body(connection);
}

static bool has_backlog(const struct http *http)
{
	return !TAILQ_EMPTY(&http->backlog[false]) || !TAILQ_EMPTY(&http->backlog[true]);
}

static void serve_or_defer(struct connection *connection, const char *method, const char *path)
{
	struct http *http = connection->http;
	struct call *call = &connection->call;
	call->method = method;
	call->path = path;
	call->seal = header(connection, SEAL_HEADER);
	call->body = connection->body ? connection->body : "";
	if ((!has_backlog(http) && clock_now_ms() < http->turn_ends_ms) || http->hooks.is_urgent(call)) {
		serve(connection);
		return;
	}
	connection->phase = PHASE_DEFERRED;
	TAILQ_INSERT_TAIL(&http->backlog[connection->caller.trusted], connection, in_backlog);
	http->statistics.deferred++;
}

/* Mounts and strangers take turns, so that neither can starve the other. */
static void serve_backlog(struct http *http, bool trusted)
{
	int64_t until = clock_now_ms() + TURN_MS;
	for (struct connection *connection; (connection = TAILQ_FIRST(&http->backlog[trusted]));) {
		leave_backlog(connection);
		serve(connection);
		if (clock_now_ms() >= until)
			break;
	}
}

static enum MHD_Result send_answer(struct connection *connection)
{
	if (!connection->response)
		return MHD_NO;
	enum MHD_Result result = MHD_queue_response(connection->handle, connection->status, connection->response);
	MHD_destroy_response(connection->response);
	connection->response = NULL;
	return result;
}

/* Called for the headers, for each piece of the body, at its end, and again after a suspension. */
static enum MHD_Result on_request(void *context, struct MHD_Connection *handle, const char *path, const char *method,
				  const char *version, const char *data, size_t *size, void **request_context)
{
	struct connection *connection =
		MHD_get_connection_info(handle, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
	if (!connection || connection->caller.dropped)
		return MHD_NO;
	*request_context = connection;
	if (connection->phase == PHASE_ANSWERED)
		return send_answer(connection);
	if (connection->http->stopping)
		return MHD_NO;
	if (connection->phase == PHASE_IDLE) {
		begin_request(connection);
	} else if (*size) {
		if (!receive(connection, data, *size))
			return MHD_NO;
		*size = 0;
	} else {
		serve_or_defer(connection, method, path);
	}
	if (connection->phase == PHASE_ANSWERED)
		return send_answer(connection);
	if (connection->phase != PHASE_READING)
		suspend(connection);
	return MHD_YES;
}

static void on_completed(void *context, struct MHD_Connection *handle, void **request_context,
			 enum MHD_RequestTerminationCode why)
{
	struct connection *connection = *request_context;
	if (!connection)
		return;
	connection->phase = PHASE_IDLE;
	caller_set_buffered(&connection->http->connections, &connection->caller, 0);
}

static struct connection *open_connection(struct http *http, struct MHD_Connection *handle)
{
	struct connection *connection = calloc(1, sizeof *connection);
	int fd = MHD_get_connection_info(handle, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
	if (!connection) {
		shutdown(fd, SHUT_RDWR);
		return NULL;
	}
	connection->http = http;
	connection->handle = handle;
	if (http->certificate)
		connection->certificate = certificate_attach(
			http->certificate,
			MHD_get_connection_info(handle, MHD_CONNECTION_INFO_GNUTLS_SESSION)->tls_session);
	caller_open(&http->connections, &connection->caller, fd, clock_now_ms());
	return connection;
}

static void close_connection(struct connection *connection)
{
	caller_close(&connection->http->connections, &connection->caller);
	if (connection->response)
		MHD_destroy_response(connection->response);
	certificate_release(connection->certificate);
	free(connection->body);
	free(connection);
}

static void on_connection(void *http, struct MHD_Connection *handle, void **connection,
			  enum MHD_ConnectionNotificationCode what)
{
	if (what == MHD_CONNECTION_NOTIFY_STARTED)
		*connection = open_connection(http, handle);
	else if (*connection)
		close_connection(*connection);
}

/* libmicrohttpd wants a source of certificates. Only a connection that got none of its own would reach this one. */
static int no_certificate(gnutls_session_t session, const gnutls_datum_t *issuers, int issuer_count,
			  const gnutls_pk_algorithm_t *algorithms, int algorithm_count, gnutls_pcert_st **ret_chain,
			  unsigned *ret_length, gnutls_privkey_t *ret_key)
{
	return -1;
}

static struct MHD_Daemon *start_daemon(struct http *http, int listener)
{
	struct MHD_OptionItem tls_options[] = {
		{ MHD_OPTION_HTTPS_CERT_CALLBACK, 0, no_certificate },
		{ MHD_OPTION_HTTPS_PRIORITIES, 0, (void *)TLS_PRIORITIES },
		{ MHD_OPTION_END, 0, NULL },
	};
	if (!http->certificate)
		tls_options[0].option = MHD_OPTION_END;
	unsigned flags = MHD_USE_EPOLL | MHD_USE_TURBO | MHD_ALLOW_SUSPEND_RESUME | MHD_USE_SUPPRESS_DATE_NO_CLOCK;
	/* clang-format off */
	return MHD_start_daemon(flags | (http->certificate ? MHD_USE_TLS : 0), 0, NULL, NULL, on_request, http,
				MHD_OPTION_LISTEN_SOCKET, listener,
				MHD_OPTION_CONNECTION_LIMIT, http->connections.limit + CLOSING_CONNECTIONS,
				MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)CONNECTION_MEMORY,
				MHD_OPTION_NOTIFY_COMPLETED, on_completed, http,
				MHD_OPTION_NOTIFY_CONNECTION, on_connection, http,
				MHD_OPTION_SIGPIPE_HANDLED_BY_APP, 1,
				MHD_OPTION_ARRAY, tls_options,
				MHD_OPTION_END);
	/* clang-format on */
}

static int watch(struct http *http, int fd, void *data)
{
	struct epoll_event event = { .events = EPOLLIN, .data.ptr = data };
	return epoll_ctl(http->epoll, EPOLL_CTL_ADD, fd, &event) < 0 ? -errno : 0;
}

int http_start(int listener, struct certificate *certificate, unsigned max_connections, const struct http_hooks *hooks,
	       struct http **ret_http, char error[ERROR_BYTES])
{
	struct http *http = calloc(1, sizeof *http);
	if (!http) {
		close(listener);
		certificate_release(certificate);
		return explain(error, -ENOMEM, "out of memory");
	}
	http->hooks = *hooks;
	http->certificate = certificate;
	http->statistics.connections = &http->connections;
	connections_init(&http->connections, max_connections);
	TAILQ_INIT(&http->backlog[false]);
	TAILQ_INIT(&http->backlog[true]);
	http->epoll = epoll_create1(EPOLL_CLOEXEC);
	http->daemon = start_daemon(http, listener);
	if (http->epoll < 0 || !http->daemon ||
	    watch(http, MHD_get_daemon_info(http->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd, NULL) < 0) {
		explain(error, -EIO, "cannot start the HTTP server: %s", strerror(errno));
		http_stop(http);
		return -EIO;
	}
	*ret_http = http;
	return 0;
}

void http_stop(struct http *http)
{
	if (!http)
		return;
	http->stopping = true;
	for (int trusted = 0; trusted < 2; trusted++)
		while (!TAILQ_EMPTY(&http->backlog[trusted]))
			abandon(TAILQ_FIRST(&http->backlog[trusted]));
	if (http->daemon) {
		for (int round = 0; round < LAST_ROUNDS; round++)
			MHD_run(http->daemon);
		MHD_stop_daemon(http->daemon);
	}
	if (http->epoll >= 0)
		close(http->epoll);
	certificate_release(http->certificate);
	free(http);
}

void http_set_certificate(struct http *http, struct certificate *certificate)
{
	certificate_release(http->certificate);
	http->certificate = certificate;
}

const struct http_statistics *http_statistics(const struct http *http)
{
	return &http->statistics;
}

int http_watch(struct http *http, int fd, bool *readable)
{
	if (http->watch_count == MAX_WATCHES)
		return -ENOSPC;
	http->watches[http->watch_count] = readable;
	return watch(http, fd, &http->watches[http->watch_count++]);
}

static void handle_event(struct http *http, void *data)
{
	for (size_t i = 0; i < http->watch_count; i++) {
		if (data == &http->watches[i]) {
			*http->watches[i] = true;
			return;
		}
	}
	notice_hangup(data);
}

int http_run(struct http *http, int timeout_ms)
{
	MHD_UNSIGNED_LONG_LONG due;
	if (MHD_get_timeout(http->daemon, &due) == MHD_YES && due < (unsigned)timeout_ms)
		timeout_ms = due;
	struct epoll_event events[MAX_EVENTS];
	int count = epoll_wait(http->epoll, events, MAX_EVENTS, has_backlog(http) ? 0 : timeout_ms);
	if (count < 0 && errno != EINTR)
		return -errno;
	for (int i = 0; i < count; i++)
		if (events[i].data.ptr)
			handle_event(http, events[i].data.ptr);
	if (has_backlog(http)) {
		serve_backlog(http, true);
		serve_backlog(http, false);
	}
	http->turn_ends_ms = clock_now_ms() + TURN_MS;
	if (MHD_run(http->daemon) != MHD_YES)
		return -EIO;
	connections_expire(&http->connections, clock_now_ms());
	return 0;
}
