/* The libmicrohttpd daemon, its connections and the wait for events. */
#include "server/http/certificate.h"
#include "server/http/internal.h"
#include "support/clock.h"

#include <errno.h>
#include <gnutls/abstract.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

enum {
	CONNECTION_MEMORY = 16 << 10, /* bounds the headers; libmicrohttpd clears it after each request */
	CLOSING_CONNECTIONS = 64,     /* dropped, but not yet closed */
	MAX_EVENTS = 64,
	LAST_ROUNDS = 4, /* enough to send the answers that are ready */
};

#define TLS_PRIORITIES "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1"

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
	return MHD_start_daemon(flags | (http->certificate ? MHD_USE_TLS : 0), 0, NULL, NULL, call_advance, http,
				MHD_OPTION_LISTEN_SOCKET, listener,
				MHD_OPTION_CONNECTION_LIMIT, http->connections.limit + CLOSING_CONNECTIONS,
				MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)CONNECTION_MEMORY,
				MHD_OPTION_NOTIFY_COMPLETED, call_completed, http,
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
	backlog_abandon(http);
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
	call_hangup(data);
}

static int wait_for_events(struct http *http, int timeout_ms)
{
	struct epoll_event events[MAX_EVENTS];
	int count = epoll_wait(http->epoll, events, MAX_EVENTS, timeout_ms);
	if (count < 0 && errno != EINTR)
		return -errno;
	for (int i = 0; i < count; i++)
		if (events[i].data.ptr)
			handle_event(http, events[i].data.ptr);
	http->looked_ms = clock_now_ms();
	return 0;
}

/* With no timeouts set, libmicrohttpd names one only when it has work at hand. It overlooks a resumed connection. */
static bool is_busy(const struct http *http)
{
	MHD_UNSIGNED_LONG_LONG due;
	return http->resumed || backlog_waits(http) || MHD_get_timeout(http->daemon, &due) == MHD_YES;
}

int http_run(struct http *http, int timeout_ms)
{
	/* A wake-up takes libmicrohttpd several runs. One look a millisecond at the other descriptors is enough then.
	 */
	bool busy = is_busy(http);
	int r = busy && clock_now_ms() == http->looked_ms ? 0 : wait_for_events(http, busy ? 0 : timeout_ms);
	if (r < 0)
		return r;
	if (backlog_waits(http))
		backlog_serve(http);
	int64_t now = clock_now_ms();
	connections_expire(&http->connections, now);
	http->turn_ends_ms = now + TURN_MS;
	http->resumed = false;
	return MHD_run(http->daemon) == MHD_YES ? 0 : -EIO;
}
