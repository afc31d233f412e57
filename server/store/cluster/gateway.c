#include "server/store/cluster/gateway.h"

#include "core/timing.h"
#include "lockclient/http/transport.h"
#include "server/store/cluster/password.h"

#include <errno.h>
#include <sodium.h>
#include <string.h>
#include <unistd.h>

enum {
	MAX_REPLY_BYTES = 16 << 20,
	LOGIN_TIMEOUT_MS = 5000, /* etcd hashes a password slowly, on purpose */
	CLUSTER_ID_BYTES = 24,
};

struct endpoint {
	const char *url;
	bool has_answered;
};

struct gateway {
	const struct etcd_options *options;
	int64_t timeout_ms;
	struct transport_config config;
	struct transport *transport;
	char *urls; /* what the endpoints point into */
	struct endpoint *endpoints;
	size_t count, current;
	char cluster_id[CLUSTER_ID_BYTES]; /* "" until etcd has answered */
	bool logged_in;
	char *authorization; /* a header line, or NULL if etcd wants none */
};

static int split_urls(struct gateway *gateway, char error[ERROR_BYTES])
{
	static const char separators[] = ", \t\r\n";
	char cause[ERROR_BYTES], *rest;
	for (char *url = strtok_r(gateway->urls, separators, &rest); url; url = strtok_r(NULL, separators, &rest)) {
		if (transport_check_full_address(url, cause) < 0)
			return explain(error, -EINVAL, "--etcd: %s", cause);
		gateway->endpoints[gateway->count++].url = url;
	}
	return gateway->count ? 0 : explain(error, -EINVAL, "--etcd names no URL");
}

static int check_readable(const char *option, const char *path, char error[ERROR_BYTES])
{
	if (!path || access(path, R_OK) == 0)
		return 0;
	return explain(error, -errno, "cannot read %s: %s; check --%s", path, strerror(errno), option);
}

static int check_files(const struct etcd_options *options, char error[ERROR_BYTES])
{
	char password[PASSWORD_BYTES];
	int r = options->user ? password_read(options->password_file, password, error) : 0;
	sodium_memzero(password, sizeof password);
	if (r == 0)
		r = check_readable("etcd-cacert", options->ca_file, error);
	if (r == 0)
		r = check_readable("etcd-cert", options->certificate_file, error);
	return r ?: check_readable("etcd-key", options->private_key_file, error);
}

int gateway_open(const struct etcd_options *options, int64_t timeout_ms, struct gateway **ret_gateway,
		 char error[ERROR_BYTES])
{
	struct gateway *gateway = calloc(1, sizeof *gateway);
	if (!gateway)
		return explain(error, -ENOMEM, "out of memory");
	gateway->options = options;
	gateway->timeout_ms = timeout_ms;
	gateway->config = (struct transport_config){ .ca_file = options->ca_file,
						     .certificate_file = options->certificate_file,
						     .private_key_file = options->private_key_file,
						     .max_reply_bytes = MAX_REPLY_BYTES };
	gateway->transport = transport_new(&gateway->config);
	gateway->urls = strdup(options->urls);
	gateway->endpoints = calloc(strlen(options->urls) / 2 + 1, sizeof *gateway->endpoints);
	int r = gateway->transport && gateway->urls && gateway->endpoints
			? split_urls(gateway, error) ?: check_files(options, error)
			: explain(error, -ENOMEM, "out of memory");
	if (r < 0)
		gateway_close(gateway);
	else
		*ret_gateway = gateway;
	return r;
}

static void log_out(struct gateway *gateway)
{
	free(gateway->authorization);
	gateway->authorization = NULL;
	gateway->logged_in = false;
}

void gateway_close(struct gateway *gateway)
{
	if (!gateway)
		return;
	log_out(gateway);
	transport_free(gateway->transport);
	free(gateway->endpoints);
	free(gateway->urls);
	free(gateway);
}

void gateway_abort(struct gateway *gateway)
{
	transport_abort(gateway->transport);
}

/* etcd's status codes do not tell these apart, and its texts are stable: its own client matches them too. */
static const struct refusal {
	const char *text;
	int code;
	const char *cure;
} refusals[] = {
	{ "invalid auth token", -EKEYEXPIRED, "" },
	{ "revision of auth store is old", -EKEYEXPIRED, "" },
	{ "user name is empty", -EKEYEXPIRED, "; it wants --etcd-user and --etcd-password-file" },
	{ "authentication is not enabled", -ENOTSUP, "" },
	{ "authentication failed", -EACCES, "; check --etcd-user and --etcd-password-file" },
	{ "permission denied", -EACCES, "; the user needs to read and write all keys under --etcd-prefix" },
	{ "CommonName of client", -EACCES,
	  "; when etcd has users, give --etcd-cert a certificate with no common name" },
	{ "lease not found", -ENOENT, "" },
	{ "database space exceeded", -ENOSPC, "; compact and defragment etcd, then run etcdctl alarm disarm" },
};

static int explain_refusal(const char *url, int code, const struct transport_reply *reply, char error[ERROR_BYTES])
{
	for (const struct refusal *each = refusals; each < refusals + sizeof refusals / sizeof *refusals; each++)
		if (strstr(reply->body, each->text))
			return explain(error, each->code, "%s refused (%s)%s", url, each->text, each->cure);
	if (reply->status == 404)
		return explain(
			error, -EPROTO,
			"%s has no JSON gateway: name a client URL of etcd 3.4 or later, with enable-grpc-gateway",
			url);
	return explain(error, code, "%s", reply->error);
}

/* Two etcd clusters would each let a member own every slot. A URL that has answered before may change sides,
 * though: that is an etcd rebuilt from a snapshot. */
static int check_cluster(struct gateway *gateway, const char *id, char error[ERROR_BYTES])
{
	struct endpoint *endpoint = &gateway->endpoints[gateway->current];
	if (strcmp(gateway->cluster_id, id) != 0) {
		if (gateway->cluster_id[0] && !endpoint->has_answered)
			return explain(error, -EXDEV, "%s belongs to another etcd cluster; correct --etcd",
				       endpoint->url);
		for (size_t i = 0; i < gateway->count; i++)
			gateway->endpoints[i].has_answered = false;
		snprintf(gateway->cluster_id, sizeof gateway->cluster_id, "%s", id);
	}
	endpoint->has_answered = true;
	return 0;
}

/* A stream's one message is wrapped in "result", and its error may come with the status 200. */
static int unwrap(struct gateway *gateway, const struct transport_reply *reply, json_t **ret_reply,
		  char error[ERROR_BYTES])
{
	json_t *root = json_loadb(reply->body, reply->length, JSON_DISABLE_EOF_CHECK, NULL);
	json_t *message = json_object_get(root, "result") ?: root;
	const char *id = json_string_value(json_object_get(json_object_get(message, "header"), "cluster_id"));
	int r = id ? check_cluster(gateway, id, error)
		   : explain(error, -EPROTO, "%s sent an unexpected reply: %.100s",
			     gateway->endpoints[gateway->current].url, reply->body);
	if (r == 0)
		*ret_reply = json_incref(message);
	json_decref(root);
	return r;
}

static int post(struct gateway *gateway, const char *path, const char *body, int64_t timeout_ms, json_t **ret_reply,
		char error[ERROR_BYTES])
{
	/* The first makes a member that has no leader say so at once. */
	const char *headers[] = { "Grpc-Metadata-hasleader: true", gateway->authorization, NULL };
	const char *url = gateway->endpoints[gateway->current].url;
	struct transport_request request = { url, path, body, strlen(body), timeout_ms, headers };
	struct transport_reply reply;
	int r = transport_post(gateway->transport, &request, &reply);
	return r < 0 ? explain_refusal(url, r, &reply, error) : unwrap(gateway, &reply, ret_reply, error);
}

static int ask_for_token(struct gateway *gateway, json_t **ret_reply, char error[ERROR_BYTES])
{
	char password[PASSWORD_BYTES];
	int r = password_read(gateway->options->password_file, password, error);
	if (r < 0)
		return r;
	json_t *request = json_pack("{ss ss}", "name", gateway->options->user, "password", password);
	char *body = json_dumps(request, JSON_COMPACT);
	r = body ? post(gateway, "/v3/auth/authenticate", body, later(gateway->timeout_ms, LOGIN_TIMEOUT_MS), ret_reply,
			error)
		 : explain(error, -EACCES, "--etcd-user and its password must be UTF-8");
	sodium_memzero(password, sizeof password);
	json_decref(request);
	free(body);
	return r;
}

/* An etcd with no users needs no token, so that latchd can be given its password before they are switched on. */
static int log_in(struct gateway *gateway, char error[ERROR_BYTES])
{
	json_t *reply = NULL;
	if (!gateway->options->user || gateway->logged_in)
		return 0;
	int r = ask_for_token(gateway, &reply, error);
	const char *token = json_string_value(json_object_get(reply, "token"));
	if (r == -ENOTSUP) {
		r = 0;
	} else if (r == 0 && (!token || strpbrk(token, "\r\n"))) {
		r = explain(error, -EPROTO, "the reply to a login holds no token");
	} else if (r == 0 && asprintf(&gateway->authorization, "Authorization: %s", token) < 0) {
		gateway->authorization = NULL;
		r = explain(error, -ENOMEM, "out of memory");
	}
	json_decref(reply);
	gateway->logged_in = r == 0;
	return r;
}

static int post_as_user(struct gateway *gateway, const char *path, const char *body, json_t **ret_reply,
			char error[ERROR_BYTES])
{
	int r = log_in(gateway, error) ?: post(gateway, path, body, gateway->timeout_ms, ret_reply, error);
	if (r != -EKEYEXPIRED)
		return r;
	log_out(gateway);
	return gateway->options->user ? r : -EACCES;
}

int gateway_call(struct gateway *gateway, const char *path, json_t *request, json_t **ret_reply,
		 char error[ERROR_BYTES])
{
	char *body = json_dumps(request, JSON_COMPACT);
	json_decref(request);
	if (!body)
		return explain(error, -ENOMEM, "out of memory");
	int r = post_as_user(gateway, path, body, ret_reply, error);
	if (r == -EKEYEXPIRED)
		r = post_as_user(gateway, path, body, ret_reply, error);
	if (r < 0)
		gateway->current = (gateway->current + 1) % gateway->count;
	free(body);
	return r;
}
