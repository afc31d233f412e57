#include "lockclient/http/transport.h"

#include "core/bounds.h"
#include "core/text.h"
#include "core/timing.h"
#include "lockclient/http/destination.h"
#include "lockclient/http/transport_loop.h"
#include "support/clock.h"
#include "support/keyring.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <jansson.h>
#include <limits.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define SEAL_PREFIX SEAL_HEADER ":"

enum { MAX_HEADERS = 16, MAX_HEADER_BYTES = 64 << 10, USUAL_REPLY_BYTES = 4096, QUOTE_BYTES = 256 };

/* How often a request that waits for a name's addresses, or for a connection to one, looks up from that. */
enum { GLANCE_MS = 100 };

struct transport {
	const struct transport_config *config;
	struct transport_loop *loop;
	CURL *easy;
	CURLU *url;	      /* parsed once */
	char *address, *path; /* what the URL was last made of */
	char full_address[FULL_ADDRESS_BYTES];
	const char *ca_file; /* the one that `easy` is set up for */
	struct destination destination;

	/* The reply that is coming in. */
	char *body;
	size_t length, size, header_bytes;
	int failure; /* why a callback stopped it */
	char seal[SEAL_BYTES];
	char detail[CURL_ERROR_SIZE];
};

int transport_global_init(void)
{
	return sodium_init() < 0 || curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK ? -EIO : 0;
}

static size_t reply_limit(const struct transport *transport)
{
	return transport->config->max_reply_bytes ? transport->config->max_reply_bytes : LIMIT_BODY_BYTES;
}

static size_t stop(struct transport *transport, int failure)
{
	transport->failure = failure;
	return 0;
}

static size_t on_body(char *piece, size_t one, size_t length, void *context)
{
	struct transport *transport = context;
	if (length > reply_limit(transport) - transport->length)
		return stop(transport, -EMSGSIZE);
	if (length >= transport->size - transport->length) {
		size_t size = 2 * (transport->length + length);
		char *body = realloc(transport->body, size);
		if (!body)
			return stop(transport, -ENOMEM);
		transport->body = body;
		transport->size = size;
	}
	memcpy(transport->body + transport->length, piece, length);
	transport->length += length;
	return length;
}

static size_t on_header(char *line, size_t one, size_t length, void *context)
{
	struct transport *transport = context;
	transport->header_bytes += length;
	if (transport->header_bytes > MAX_HEADER_BYTES)
		return stop(transport, -EMSGSIZE);
	size_t first = strlen(SEAL_PREFIX), end = length;
	if (length < first || length >= SEAL_BYTES || strncasecmp(line, SEAL_PREFIX, first) != 0)
		return length;
	while (first < end && line[first] <= ' ')
		first++;
	while (first < end && line[end - 1] <= ' ')
		end--;
	memcpy(transport->seal, line + first, end - first);
	transport->seal[end - first] = '\0';
	return length;
}

/* libcurl's sockets would otherwise pass to a child, such as fusermount3. */
static int on_new_socket(void *context, curl_socket_t fd, curlsocktype purpose)
{
	return fcntl(fd, F_SETFD, FD_CLOEXEC) < 0 ? CURL_SOCKOPT_ERROR : CURL_SOCKOPT_OK;
}

static bool set_up_tls(struct transport *transport)
{
	CURL *easy = transport->easy;
	const struct transport_config *config = transport->config;
	const char *ca_file = config->ca_file;
	if (ca_file) {
		if (curl_easy_setopt(easy, CURLOPT_CAINFO, ca_file))
			return false;
		/* Trust that CA alone. This fails only with a TLS library that reads no directory. */
		curl_easy_setopt(easy, CURLOPT_CAPATH, NULL);
		/* Each new connection is judged by the file as it is now. libcurl would keep it for a day, and a
		 * resumed session shows no certificate. These fail only where there is no such cache. */
#if CURL_AT_LEAST_VERSION(7, 87, 0)
		curl_easy_setopt(easy, CURLOPT_CA_CACHE_TIMEOUT, 0L);
#endif
		curl_easy_setopt(easy, CURLOPT_SSL_SESSIONID_CACHE, 0L);
	}
	transport->ca_file = ca_file;
	if (config->any_issuer && curl_easy_setopt(easy, CURLOPT_SSL_VERIFYPEER, 0L))
		return false;
	return !curl_easy_setopt(easy, CURLOPT_SSLVERSION, (long)CURL_SSLVERSION_TLSv1_2) &&
	       !curl_easy_setopt(easy, CURLOPT_SSLCERT, config->certificate_file) &&
	       !curl_easy_setopt(easy, CURLOPT_SSLKEY, config->private_key_file);
}

/* Verifying certificates and names, and following no redirect, are libcurl's defaults. */
static bool set_up(struct transport *transport)
{
	CURL *easy = transport->easy;
#if CURL_AT_LEAST_VERSION(7, 87, 0)
	/* A timeout or an abort must not wait for a name lookup to end. */
	if (curl_easy_setopt(easy, CURLOPT_QUICK_EXIT, 1L))
		return false;
#endif
	/* With both set, libcurl does not search the environment for each request. */
	return !curl_easy_setopt(easy, CURLOPT_PROXY, "") && !curl_easy_setopt(easy, CURLOPT_NOPROXY, "") &&
	       !curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L) &&
	       !curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1) &&
	       !curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, transport->detail) &&
	       !curl_easy_setopt(easy, CURLOPT_SOCKOPTFUNCTION, on_new_socket) &&
	       !curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_body) &&
	       !curl_easy_setopt(easy, CURLOPT_WRITEDATA, transport) &&
	       !curl_easy_setopt(easy, CURLOPT_HEADERFUNCTION, on_header) &&
	       !curl_easy_setopt(easy, CURLOPT_HEADERDATA, transport) && set_up_tls(transport);
}

struct transport *transport_new(const struct transport_config *config)
{
	struct transport *transport = malloc(sizeof *transport);
	if (!transport)
		return NULL;
	*transport = (struct transport){
		.config = config,
		.loop = transport_loop_new(),
		.easy = curl_easy_init(),
		.url = curl_url(),
		.body = malloc(USUAL_REPLY_BYTES),
		.size = USUAL_REPLY_BYTES,
	};
	if (transport->loop && transport->easy && transport->url && transport->body && set_up(transport))
		return transport;
	transport_free(transport);
	return NULL;
}

void transport_free(struct transport *transport)
{
	if (!transport)
		return;
	curl_easy_cleanup(transport->easy);
	transport_loop_free(transport->loop);
	destination_done(&transport->destination);
	curl_url_cleanup(transport->url);
	free(transport->address);
	free(transport->path);
	free(transport->body);
	free(transport);
}

void transport_abort(struct transport *transport)
{
	transport_loop_abort(transport->loop);
}

/* With a CA, HOST:PORT means https, so that a member list cannot lead a mount out of TLS by omission. */
static int set_url(struct transport *transport, const char *address, const char *path)
{
	const char *scheme = strstr(address, "://") ? "" : transport->ca_file ? "https://" : "http://";
	int length = (int)strlen(address);
	while (length && address[length - 1] == '/')
		length--;
	char *url;
	if (asprintf(&url, "%s%.*s%s", scheme, length, address, path) < 0)
		return -ENOMEM;
	/* libcurl 7.88 drops an IPv6 zone from a parsed URL, so it gets such a one as text. */
	bool has_zone = strchr(address, '%');
	bool set = !curl_url_set(transport->url, CURLUPART_URL, url, 0) &&
		   !curl_easy_setopt(transport->easy, CURLOPT_CURLU, has_zone ? NULL : transport->url) &&
		   (!has_zone || !curl_easy_setopt(transport->easy, CURLOPT_URL, url));
	free(url);
	return set ? destination_set(&transport->destination, transport->url) : -ENOMEM;
}

/* libcurl keeps no connection that another CA vouched for. The URL is made again, as its scheme may change. */
static bool follow_ca_file(struct transport *transport)
{
	if (transport->ca_file == transport->config->ca_file)
		return true;
	free(transport->address);
	transport->address = NULL;
	return set_up_tls(transport);
}

static int aim(struct transport *transport, const struct transport_request *request, char error[ERROR_BYTES])
{
	if (!follow_ca_file(transport))
		return explain(error, -ENOMEM, "out of memory");
	if (transport->address && strcmp(transport->address, request->address) == 0 &&
	    strcmp(transport->path, request->path) == 0)
		return 0;
	if (transport_check_address(request->address, error) < 0)
		return -ECONNREFUSED;
	free(transport->address);
	free(transport->path);
	transport->path = strdup(request->path);
	transport_complete_address(request->address, transport->full_address);
	bool aimed = transport->path && set_url(transport, transport->full_address, request->path) == 0;
	transport->address = aimed ? strdup(request->address) : NULL;
	return transport->address ? 0 : explain(error, -ENOMEM, "out of memory");
}

/* libcurl only reads the list, so it can live on the stack. */
struct header_list {
	struct curl_slist nodes[MAX_HEADERS];
	size_t count;
};

static bool add_header(struct header_list *list, const char *line)
{
	if (list->count == MAX_HEADERS)
		return false;
	struct curl_slist *node = &list->nodes[list->count++];
	*node = (struct curl_slist){ .data = (char *)line };
	if (node > list->nodes)
		node[-1].next = node;
	return true;
}

static bool set_request(CURL *easy, const struct transport_request *request, const char *seal_line,
			struct header_list *headers)
{
	/* A name with no value removes one of libcurl's own headers. */
	bool fits = add_header(headers, "Accept:") && add_header(headers, "Expect:") &&
		    (!request->body || add_header(headers, "Content-Type: application/json")) &&
		    (!seal_line || add_header(headers, seal_line));
	for (const char *const *line = request->headers; fits && line && *line; line++)
		fits = add_header(headers, *line);
	if (!fits || curl_easy_setopt(easy, CURLOPT_HTTPHEADER, headers->nodes))
		return false;
	if (!request->body)
		return !curl_easy_setopt(easy, CURLOPT_HTTPGET, 1L);
	return !curl_easy_setopt(easy, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)request->length) &&
	       !curl_easy_setopt(easy, CURLOPT_POSTFIELDS, request->body);
}

static int explain_transfer(const struct transport *transport, CURLcode code, char error[ERROR_BYTES])
{
	const char *address = transport->full_address;
	const char *detail = transport->detail[0] ? transport->detail : curl_easy_strerror(code);
	long cause = 0;
	char buffer[128];
	switch (code) {
	case CURLE_PEER_FAILED_VERIFICATION:
		return explain(error, -EACCES,
			       "cannot trust the certificate of %s (%s): check the name and the CA file", address,
			       detail);
	case CURLE_SSL_CACERT_BADFILE:
	case CURLE_SSL_CERTPROBLEM:
		return explain(error, -EACCES, "cannot load a certificate file for %s: %s", address, detail);
	case CURLE_OUT_OF_MEMORY:
		return explain(error, -ENOMEM, "out of memory, or %s sent an oversized header", address);
	case CURLE_COULDNT_CONNECT:
		curl_easy_getinfo(transport->easy, CURLINFO_OS_ERRNO, &cause);
		return explain(error, -ECONNREFUSED,
			       "cannot reach %s (%s): check that the server runs and listens there", address,
			       cause ? strerror_r((int)cause, buffer, sizeof buffer) : detail);
	case CURLE_COULDNT_RESOLVE_HOST:
		return explain(error, -ECONNREFUSED, "cannot reach %s (%s): check the name", address, detail);
	default:
		if (strstr(detail, "alert") && (strstr(detail, "certificate") || strstr(detail, "unknown ca")))
			return explain(error, -EACCES, "%s wants a client certificate that it trusts (%s)", address,
				       detail);
		return explain(error, -ECONNREFUSED, "no whole reply from %s (%s): check the port, and http or https",
			       address, detail);
	}
}

static int run_by_address(struct transport *transport, int64_t deadline_ms, CURLcode *ret_code)
{
	/* An earlier request may have been by name. */
	if (curl_easy_setopt(transport->easy, CURLOPT_FRESH_CONNECT, 0L) ||
	    curl_easy_setopt(transport->easy, CURLOPT_CONNECTTIMEOUT_MS, 0L))
		return -ENOMEM;
	int r = transport_loop_begin(transport->loop, transport->easy);
	if (r < 0)
		return r;
	r = transport_loop_run(transport->loop, deadline_ms, ret_code);
	transport_loop_end(transport->loop, transport->easy);
	return r;
}

/* Returns -ENOENT, with the cause in `detail`, if the name has never had an address. */
static int await_addresses(struct transport *transport, int64_t deadline_ms)
{
	const char *cause = NULL;
	int r = -EINPROGRESS;
	while (r == -EINPROGRESS) {
		int64_t left_ms = deadline_ms - clock_now_ms();
		if (transport_loop_is_aborted(transport->loop))
			return -ECANCELED;
		r = destination_prepare(&transport->destination, transport->easy, earlier(later(left_ms, 0), GLANCE_MS),
					&cause);
		if (r == -EINPROGRESS && left_ms <= 0) {
			cause = "the resolver has not answered";
			r = -ENOENT;
		}
	}
	if (r == -ENOENT)
		snprintf(transport->detail, sizeof transport->detail, "%s", cause);
	return r;
}

/* Returns -ESTALE, with nothing sent, if the name moves while its old address keeps the connection waiting. */
static int run_unless_moved(struct transport *transport, int64_t deadline_ms, CURLcode *ret_code)
{
	int r = transport_loop_begin(transport->loop, transport->easy);
	if (r < 0)
		return r;
	for (;;) {
		int64_t glance_ms = clock_now_ms() + GLANCE_MS;
		bool is_last = glance_ms >= deadline_ms;
		r = transport_loop_run(transport->loop, is_last ? deadline_ms : glance_ms, ret_code);
		if (r != -ETIMEDOUT || is_last)
			break;
		if (destination_is_connected(transport->easy)) {
			r = transport_loop_run(transport->loop, deadline_ms, ret_code);
			break;
		}
		if (destination_has_moved(&transport->destination)) {
			r = -ESTALE;
			break;
		}
	}
	transport_loop_end(transport->loop, transport->easy);
	return r;
}

static int run_by_name(struct transport *transport, int64_t deadline_ms, CURLcode *ret_code)
{
	int r = -ESTALE;
	while (r == -ESTALE) {
		r = await_addresses(transport, deadline_ms);
		if (r < 0)
			return r;
		/* Only with this does libcurl leave a silent address for the next: after half of what is left. */
		long connect_ms = (long)earlier(later(deadline_ms - clock_now_ms(), 1), INT_MAX);
		if (curl_easy_setopt(transport->easy, CURLOPT_CONNECTTIMEOUT_MS, connect_ms))
			return -ENOMEM;
		r = run_unless_moved(transport, deadline_ms, ret_code);
	}
	return r == 0 && *ret_code == CURLE_OPERATION_TIMEDOUT ? -ETIMEDOUT : r;
}

static int run(struct transport *transport, int64_t timeout_ms, CURLcode *ret_code)
{
	int64_t now = clock_now_ms(), deadline_ms = now + earlier(timeout_ms, NEVER - now);
	if (transport->destination.host)
		return run_by_name(transport, deadline_ms, ret_code);
	return run_by_address(transport, deadline_ms, ret_code);
}

static int transfer(struct transport *transport, const struct transport_request *request, const char *seal_line,
		    char error[ERROR_BYTES])
{
	struct header_list headers = { .count = 0 };
	CURLcode code = CURLE_OK;
	transport->length = transport->header_bytes = 0;
	transport->failure = 0;
	transport->seal[0] = transport->detail[0] = '\0';
	int r = set_request(transport->easy, request, seal_line, &headers) ? run(transport, request->timeout_ms, &code)
									   : -ENOMEM;
	transport->body[transport->length] = '\0';
	switch (r < 0 ? r : transport->failure) {
	case 0:
		return code == CURLE_OK ? 0 : explain_transfer(transport, code, error);
	case -ENOENT:
		return explain_transfer(transport, CURLE_COULDNT_RESOLVE_HOST, error);
	case -ETIMEDOUT:
		return explain(error, r, "no reply from %s within %" PRId64 " ms", transport->full_address,
			       request->timeout_ms);
	case -ECANCELED:
		return explain(error, r, "the request to %s was cancelled", request->address);
	case -EMSGSIZE:
		return explain(error, -EMSGSIZE, "the reply from %s is too large", request->address);
	default:
		return explain(error, -ENOMEM, "out of memory");
	}
}

/* The reply's "error" field as ": TEXT", or "". etcd 3.6 has only "message". */
static const char *quote_error(const struct transport_reply *reply, char quote[QUOTE_BYTES])
{
	json_t *root = reply->length <= MAX_HEADER_BYTES ? json_loadb(reply->body, reply->length, 0, NULL) : NULL;
	const char *text = json_string_value(json_object_get(root, "error"));
	if (!text)
		text = json_string_value(json_object_get(root, "message"));
	snprintf(quote, QUOTE_BYTES, "%s%s", text ? ": " : "", text ? text : "");
	json_decref(root);
	return quote;
}

static int explain_status(const struct transport *transport, struct transport_reply *reply)
{
	char buffer[QUOTE_BYTES];
	const char *address = transport->full_address, *quote = quote_error(reply, buffer);
	long status = reply->status;
	if (status == 401 && transport_keys(transport->config))
		return explain(reply->error, -EACCES,
			       "wrong key: %s refused it (HTTP 401%s); use a copy of its key file", address, quote);
	/* etcd's routes are under /v3/, and its 401 is about a password. */
	if (status == 401 && strncmp(transport->path, "/v3/", 4) != 0)
		return explain(reply->error, -EACCES,
			       "missing key: %s wants one (HTTP 401%s); name a copy of its key file", address, quote);
	if (status >= 300 && status < 400)
		return explain(reply->error, -EPROTO, "%s sent a redirect (HTTP %ld), which is never followed", address,
			       status);
	return explain(reply->error, status == 401 || status == 403 ? -EACCES : -EPROTO, "%s answered HTTP %ld%s",
		       address, status, *quote ? quote : ": check that it is the right server, and not a proxy");
}

static int check_seal(const struct transport *transport, const struct seal_context *context,
		      struct transport_reply *reply)
{
	if (seal_check_reply(context, 200, reply->body, reply->length, transport->seal))
		return 0;
	reply->body = "";
	reply->length = 0;
	if (!transport->seal[0])
		return explain(reply->error, -EACCES,
			       "the reply from %s is not sealed with the key: start latchd with --key-file",
			       transport->full_address);
	return explain(reply->error, -EACCES,
		       "the reply from %s does not match the key: it was altered or replayed on the way",
		       transport->full_address);
}

static int post(struct transport *transport, const struct transport_request *request, struct transport_reply *ret_reply)
{
	struct keyring *keys = transport_keys(transport->config);
	struct seal_context context;
	char seal_line[sizeof SEAL_PREFIX + SEAL_BYTES];
	if (keys)
		seal_request(keys, request->path, request->body, request->body ? request->length : 0, &context,
			     stpcpy(seal_line, SEAL_PREFIX " "));
	int r = transfer(transport, request, keys ? seal_line : NULL, ret_reply->error);
	if (r < 0)
		return r;
	ret_reply->body = transport->body;
	ret_reply->length = transport->length;
	if (curl_easy_getinfo(transport->easy, CURLINFO_RESPONSE_CODE, &ret_reply->status) || ret_reply->status != 200)
		return explain_status(transport, ret_reply);
	return keys ? check_seal(transport, &context, ret_reply) : 0;
}

int transport_post(struct transport *transport, const struct transport_request *request,
		   struct transport_reply *ret_reply)
{
	*ret_reply = (struct transport_reply){ .body = "" };
	int r = aim(transport, request, ret_reply->error);
	if (r < 0)
		return r;
	r = post(transport, request, ret_reply);
	if (transport->destination.host && r != -ECANCELED)
		destination_learn(&transport->destination, transport->easy, r == 0);
	return r;
}

void transport_note_stranger(struct transport *transport)
{
	if (transport->destination.host)
		destination_learn(&transport->destination, transport->easy, false);
}
