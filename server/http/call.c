/* One call's life: it is read, perhaps deferred, served, perhaps parked, and answered. */
#include "core/bounds.h"
#include "core/text.h"
#include "core/timing.h"
#include "server/http/internal.h"
#include "support/clock.h"
#include "support/log.h"

#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>

/* An oversized body up to this is read to its end, so that its sender lives to see the refusal. */
enum { SKIPPED_BODY_BYTES = 8 * LIMIT_BODY_BYTES };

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
	http->resumed |= connection->suspended;
	connection->suspended = false;
	connection->phase = PHASE_ANSWERED;
	http->statistics.responses[status / 100]++;
	caller_answered(&http->connections, &connection->caller, call->trust_client ? call->client : 0, clock_now_ms());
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

static void refuse_size(struct connection *connection)
{
	http_refuse(&connection->call, MHD_HTTP_CONTENT_TOO_LARGE, "the body is too large: the limit is %d bytes",
		    LIMIT_BODY_BYTES);
}

static void begin_request(struct connection *connection)
{
	const char *length = header(connection, MHD_HTTP_HEADER_CONTENT_LENGTH);
	connection->call = (struct call){ .last_head = &connection->last_head };
	connection->phase = PHASE_READING;
	if (length && strtoull(length, NULL, 10) > SKIPPED_BODY_BYTES)
		refuse_size(connection);
}

static void discard_body(struct connection *connection)
{
	free(connection->body);
	connection->body = NULL;
	connection->capacity = 0;
}

/* The buffer grows with what has arrived, so that merely announcing a large body takes no memory. */
static bool grow_body(struct connection *connection, size_t length)
{
	size_t capacity = earlier(later(length, 2 * connection->capacity), LIMIT_BODY_BYTES);
	char *body = realloc(connection->body, capacity);
	if (!body)
		return false;
	connection->body = body;
	connection->capacity = capacity;
	caller_set_buffered(&connection->http->connections, &connection->caller, capacity);
	return true;
}

static bool receive(struct connection *connection, const char *data, size_t size)
{
	size_t length = connection->call.length += size;
	if (length > LIMIT_BODY_BYTES) {
		discard_body(connection);
		caller_set_buffered(&connection->http->connections, &connection->caller, 0);
		return length <= SKIPPED_BODY_BYTES;
	}
	if (length > connection->capacity && !grow_body(connection, length))
		return false;
	memcpy(connection->body + length - size, data, size);
	return true;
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

void call_hangup(struct connection *connection)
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
		call_hangup(connection);
}

static void serve(struct connection *connection)
{
	struct http *http = connection->http;
	connection->phase = PHASE_SERVING;
	caller_serve(&http->connections, &connection->caller);
	http->hooks.request(http->hooks.context, &connection->call);
	discard_body(connection);
}

bool backlog_waits(const struct http *http)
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
	if ((!backlog_waits(http) && clock_now_ms() < http->turn_ends_ms) || http->hooks.is_urgent(call)) {
		serve(connection);
		return;
	}
	connection->phase = PHASE_DEFERRED;
	TAILQ_INSERT_TAIL(&http->backlog[connection->caller.trusted], connection, in_backlog);
	http->statistics.deferred++;
}

static void serve_turn(struct http *http, bool trusted)
{
	int64_t until = clock_now_ms() + TURN_MS;
	for (struct connection *connection; (connection = TAILQ_FIRST(&http->backlog[trusted]));) {
		leave_backlog(connection);
		serve(connection);
		if (clock_now_ms() >= until)
			break;
	}
}

/* Mounts and strangers take turns, so that neither can starve the other. */
void backlog_serve(struct http *http)
{
	serve_turn(http, true);
	serve_turn(http, false);
}

void backlog_abandon(struct http *http)
{
	for (int trusted = 0; trusted < 2; trusted++)
		while (!TAILQ_EMPTY(&http->backlog[trusted]))
			abandon(TAILQ_FIRST(&http->backlog[trusted]));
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
enum MHD_Result call_advance(void *context, struct MHD_Connection *handle, const char *path, const char *method,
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
	} else if (connection->call.length > LIMIT_BODY_BYTES) {
		refuse_size(connection);
	} else {
		serve_or_defer(connection, method, path);
	}
	if (connection->phase == PHASE_ANSWERED)
		return send_answer(connection);
	if (connection->phase != PHASE_READING)
		suspend(connection);
	return MHD_YES;
}

void call_completed(void *context, struct MHD_Connection *handle, void **request_context,
		    enum MHD_RequestTerminationCode why)
{
	struct connection *connection = *request_context;
	if (!connection)
		return;
	connection->phase = PHASE_IDLE;
	caller_set_buffered(&connection->http->connections, &connection->caller, 0);
}
