#include "server/api/admin.h"

#include "core/bounds.h"
#include "server/api/drain.h"
#include "server/api/views.h"
#include "support/clock.h"
#include "support/id.h"

#include <errno.h>
#include <microhttpd.h>

enum { ARGUMENT_BYTES = 2 * LIMIT_KEY_BYTES };

/* Unpacks the body by a jansson format. Returns what the results point into, or NULL once it has refused the call. */
static json_t *read_arguments(struct call *call, const char *format, ...)
{
	if (call->length > ARGUMENT_BYTES) {
		http_refuse(call, MHD_HTTP_CONTENT_TOO_LARGE, "the body is too large: the limit here is %d bytes",
			    ARGUMENT_BYTES);
		return NULL;
	}
	json_error_t error;
	json_t *body = json_loadb(call->body, call->length, JSON_REJECT_DUPLICATES, &error);
	va_list results;
	va_start(results, format);
	bool understood = body && json_vunpack_ex(body, &error, 0, format, results) == 0;
	va_end(results);
	if (understood)
		return body;
	json_decref(body);
	http_refuse(call, MHD_HTTP_BAD_REQUEST, "the body is malformed: %s", error.text);
	return NULL;
}

/* Returns false once it has refused the call. */
static bool redeem(struct api *api, struct call *call, const char *ticket)
{
	uint64_t id;
	if (id_parse(ticket, &id) && ticket_redeem(&api->tickets, id, clock_now_ms()))
		return true;
	http_refuse(call, MHD_HTTP_CONFLICT, "the ticket is used, too old or from another server; try again");
	return false;
}

void admin_status(struct api *api, struct call *call)
{
	int64_t now = clock_now_ms();
	http_answer_json(call, MHD_HTTP_OK, view_status(api->authority, api_state(api), now - api->started_ms, now));
}

void admin_sessions(struct api *api, struct call *call)
{
	json_int_t skip = 0;
	json_auto_t *body = read_arguments(call, "{s?I}", "cursor", &skip);
	if (body)
		http_answer_json(call, MHD_HTTP_OK, view_sessions(api->authority, skip, clock_now_ms()));
}

void admin_locks(struct api *api, struct call *call)
{
	const char *key = NULL;
	json_int_t at[3] = { 0 };
	json_auto_t *body = read_arguments(call, "{s?s s?[III!]}", "key", &key, "cursor", &at[0], &at[1], &at[2]);
	struct lock_cursor cursor = { at[0] & INT64_MAX, at[1] & INT64_MAX, at[2] & INT64_MAX };
	if (body)
		http_answer_json(call, MHD_HTTP_OK, view_locks(api->authority, key, cursor, clock_now_ms()));
}

void admin_describe(struct api *api, struct call *call)
{
	const char *key = NULL;
	json_int_t question = 0;
	json_auto_t *body = read_arguments(call, "{s?s s?I}", "key", &key, "question", &question);
	if (!body)
		return;
	if (question <= 0)
		question = (json_int_t)authority_describe(api->authority, key, clock_now_ms());
	json_int_t unanswered = (json_int_t)authority_count_undescribed(api->authority, question);
	http_answer_json(call, MHD_HTTP_OK, json_pack("{sI sI}", "question", question, "unanswered", unanswered));
}

void admin_fencing_token(struct api *api, struct call *call)
{
	const char *key;
	json_auto_t *body = read_arguments(call, "{ss}", "key", &key);
	if (!body)
		return;
	uint64_t token;
	int r = authority_fencing_token(api->authority, key, clock_now_ms(), &token);
	if (r == -EOVERFLOW)
		http_refuse(call, MHD_HTTP_GONE, "this server has run out of fencing tokens; restart it");
	else if (r < 0)
		http_refuse(call, MHD_HTTP_SERVICE_UNAVAILABLE, "this server does not grant that file now");
	else
		http_answer_json(call, MHD_HTTP_OK, json_pack("{so}", "token", id_json(token)));
}

void admin_ticket(struct api *api, struct call *call)
{
	uint64_t ticket = ticket_issue(&api->tickets, clock_now_ms());
	http_answer_json(call, MHD_HTTP_OK, json_pack("{so}", "ticket", id_json(ticket)));
}

void admin_recall(struct api *api, struct call *call)
{
	const char *ticket, *key = NULL;
	json_auto_t *body = read_arguments(call, "{ss s?s}", "ticket", &ticket, "key", &key);
	if (!body || !redeem(api, call, ticket))
		return;
	json_int_t count = authority_recall(api->authority, key, clock_now_ms());
	http_answer_json(call, MHD_HTTP_OK, json_pack("{sI}", "delegations", count));
}

void admin_evict(struct api *api, struct call *call)
{
	const char *ticket, *name;
	uint64_t session;
	json_auto_t *body = read_arguments(call, "{ss ss}", "ticket", &ticket, "session", &name);
	if (!body || !redeem(api, call, ticket))
		return;
	if (!id_parse(name, &session))
		http_refuse(call, MHD_HTTP_BAD_REQUEST, "\"session\" must be 16 hex digits");
	else
		http_answer_json(
			call, MHD_HTTP_OK,
			json_pack("{sb}", "evicted", authority_evict(api->authority, session, clock_now_ms())));
}

void admin_drain(struct api *api, struct call *call)
{
	char error[ERROR_BYTES];
	const char *ticket;
	json_auto_t *body = read_arguments(call, "{ss}", "ticket", &ticket);
	if (!body || !redeem(api, call, ticket))
		return;
	if (api->drain_call)
		http_refuse(call, MHD_HTTP_CONFLICT, "this member is being drained already");
	else if (drain_begin(api, error) < 0)
		http_refuse(call, MHD_HTTP_CONFLICT, "%s", error);
	else
		api->drain_call = call;
}
