#include "server/api/routes.h"

#include "core/wire.h"
#include "server/api/admin.h"
#include "server/api/metrics.h"
#include "server/authority/inspect.h"
#include "support/clock.h"
#include "support/log.h"

#include <assert.h>
#include <errno.h>
#include <microhttpd.h>
#include <string.h>

enum access {
	ACCESS_ANYONE,
	ACCESS_MOUNT,  /* the shared key */
	ACCESS_READER, /* either key */
	ACCESS_ADMIN,  /* the admin key */
};

/* Whose key a request is sealed with. */
enum signer { SIGNER_UNKNOWN, SIGNER_MOUNT, SIGNER_ADMIN };

struct route {
	const char *method, *path;
	enum access access;
	void (*serve)(struct api *api, struct call *call);
};

/* A seal that has been checked is "v1.ID.NONCE.MAC". */
static void copy_key_id(const struct call *call, char ret_id[SHOWN_KEY_ID_BYTES])
{
	if (call->sealed)
		memcpy(ret_id, strchr(call->seal, '.') + 1, SHOWN_KEY_ID_BYTES - 1);
}

static void serve_exchange(struct api *api, struct call *call)
{
	char error[WIRE_ERROR_BYTES];
	struct request *request;
	int r = wire_decode_request_after(call->last_head, call->body, call->length, &request, error);
	if (r < 0) {
		http_refuse(call, r == -ENOMEM ? MHD_HTTP_SERVICE_UNAVAILABLE : MHD_HTTP_BAD_REQUEST, "%s",
			    r == -ENOMEM ? "out of memory" : error);
		return;
	}
	call->client = request->session;
	/* With no `server`, a request only asks who is there, and needs no session. */
	if (request->server && wire_session_of(request->proof) != request->session) {
		api->unauthorized++;
		http_refuse(call, MHD_HTTP_FORBIDDEN, "\"proof\" does not stand for this session");
	} else {
		char key_id[SHOWN_KEY_ID_BYTES] = "";
		copy_key_id(call, key_id); /* the call may be gone once it is answered */
		authority_receive(api->authority, request, call, clock_now_ms());
		if (request->server)
			authority_note_key_id(api->authority, request->session, key_id);
	}
	wire_free_request(request);
}

void route_reply(void *context, void *connection, const struct reply *reply)
{
	struct call *call = connection;
	size_t length = 0;
	char *body = wire_encode_reply(reply, &length);
	call->trust_client = reply->status == STATUS_OK; /* it has renewed its lease */
	http_answer(call, MHD_HTTP_OK, "application/json", body, length);
}

void route_hangup(void *context, struct call *call)
{
	struct api *api = context;
	authority_hangup(api->authority, call->client, call, clock_now_ms());
}

static void serve_health(struct api *api, struct call *call)
{
	const char *state = api_state(api);
	http_answer_json(call, strcmp(state, "granting") == 0 ? MHD_HTTP_OK : MHD_HTTP_SERVICE_UNAVAILABLE,
			 json_pack("{ss}", "state", state));
}

static const struct route routes[] = {
	{ "POST", WIRE_EXCHANGE_PATH, ACCESS_MOUNT, serve_exchange },
	{ "GET", "/healthz", ACCESS_ANYONE, serve_health },
	{ "GET", "/metrics", ACCESS_ANYONE, metrics_serve },
	{ "POST", "/v1/status", ACCESS_READER, admin_status },
	{ "POST", "/v1/sessions", ACCESS_READER, admin_sessions },
	{ "POST", "/v1/locks", ACCESS_READER, admin_locks },
	{ "POST", "/v1/ticket", ACCESS_READER, admin_ticket },
	{ "POST", "/v1/recall", ACCESS_READER, admin_recall },
	{ "POST", "/v1/describe", ACCESS_READER, admin_describe },
	{ "POST", "/v1/fencing-token", ACCESS_MOUNT, admin_fencing_token },
	{ "POST", "/v1/evict", ACCESS_ADMIN, admin_evict },
	{ "POST", "/v1/drain", ACCESS_ADMIN, admin_drain },
};

static const struct route *find_route(const char *path)
{
	for (size_t i = 0; i < sizeof routes / sizeof *routes; i++)
		if (strcmp(routes[i].path, path) == 0)
			return &routes[i];
	return NULL;
}

static bool is_sealed_with(struct keyring *keys, struct call *call)
{
	call->sealed =
		keys && seal_check_request(keys, call->path, call->body, call->length, call->seal, &call->seal_context);
	return call->sealed;
}

/* A key that the mounts hold too never counts as the admin key. The admin key is no key for a mount's route. */
static enum signer find_signer(struct api *api, enum access access, struct call *call)
{
	if (access == ACCESS_ANYONE)
		return SIGNER_UNKNOWN;
	if (is_sealed_with(api->keys, call))
		return SIGNER_MOUNT;
	if (access != ACCESS_MOUNT && is_sealed_with(api->admin_keys, call))
		return SIGNER_ADMIN;
	return SIGNER_UNKNOWN;
}

static bool is_allowed(const struct api *api, enum access access, enum signer signer)
{
	bool as_mount = signer == SIGNER_MOUNT;
	bool as_admin = signer == SIGNER_ADMIN;
	switch (access) {
	case ACCESS_ANYONE:
		return true;
	case ACCESS_MOUNT:
		return as_mount || !api->keys;
	case ACCESS_READER:
		return as_mount || as_admin || !api->keys;
	case ACCESS_ADMIN:
		return as_admin || (!api->keys && !api->admin_keys);
	}
	return false;
}

struct refusal {
	unsigned status;
	const char *cause;
};

static struct refusal refusal_of(const struct api *api, enum signer signer, const struct call *call)
{
	bool lacks_only_admin_key = is_allowed(api, ACCESS_MOUNT, signer);
	if (lacks_only_admin_key && api->admin_keys)
		return (struct refusal){ MHD_HTTP_FORBIDDEN,
					 "this needs the admin key, which must differ from the mounts' key" };
	if (lacks_only_admin_key)
		return (struct refusal){ MHD_HTTP_FORBIDDEN,
					 "this needs an admin key: start latchd with --admin-key-file" };
	if (call->seal)
		return (struct refusal){ MHD_HTTP_UNAUTHORIZED, "the request is not sealed with a key of this server" };
	return (struct refusal){ MHD_HTTP_UNAUTHORIZED, "this server needs a key" };
}

/* Returns false once it has refused the call. */
static bool authorize(struct api *api, enum access access, struct call *call)
{
	enum signer signer = find_signer(api, access, call);
	if (is_allowed(api, access, signer))
		return true;
	struct refusal refusal = refusal_of(api, signer, call);
	char peer[PEER_ADDRESS_BYTES] = "";
	api->unauthorized++;
	log_warning("refused %s from %s: %s", call->path, http_peer_address(call, peer), refusal.cause);
	http_refuse(call, refusal.status, "%s", refusal.cause);
	return false;
}

/* Keepalives and probes. This only orders the work, so a glance at the body will do. */
bool route_is_urgent(const struct call *call)
{
	static_assert((int)KEEPALIVE_BYTES <= (int)SMALL_BODY_BYTES, "a keepalive must not compete for the budget");
	static const char ops[] = "\"ops\"", park[] = "\"park_ms\"";
	if (strcmp(call->path, WIRE_EXCHANGE_PATH) != 0)
		return strcmp(call->path, "/healthz") == 0;
	if (call->length > KEEPALIVE_BYTES)
		return false;
	return !memmem(call->body, call->length, ops, sizeof ops - 1) ||
	       memmem(call->body, call->length, park, sizeof park - 1);
}

void route_request(void *context, struct call *call)
{
	const struct route *route = find_route(call->path);
	const char *method = strcmp(call->method, "HEAD") == 0 ? "GET" : call->method;
	if (!route)
		http_refuse(call, MHD_HTTP_NOT_FOUND, "there is no route %.100s", call->path);
	else if (strcmp(method, route->method) != 0)
		http_refuse(call, MHD_HTTP_METHOD_NOT_ALLOWED, "%s takes %s", route->path, route->method);
	else if (authorize(context, route->access, call))
		route->serve(context, call);
}
