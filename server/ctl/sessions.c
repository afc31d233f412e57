/* The commands about sessions: sessions and evict. */
#include "server/ctl/commands.h"
#include "server/ctl/output.h"

#include <string.h>
#include <strings.h>

static const struct column columns[] = {
	{ "SERVICE", "service", .format = cell_text, .only_if_varied = true },
	{ "SESSION", "session", .format = cell_text },
	{ "HOST", "host", .format = cell_text },
	{ "STATE", "state", .format = cell_text },
	{ "SILENT", "silent_ms", .format = cell_duration },
	{ "LOCKS", "locks", .format = cell_number },
	{ "WAITERS", "waiters", .format = cell_number },
	{ "DELEGATIONS", "delegations", .format = cell_number },
	{ "VERSION", "version", .format = cell_text },
	{ "KEY-ID", "key_id", .format = cell_text },
	{ "VOLUME", "volume", .format = cell_text },
	{ "MOUNTPOINT", "mountpoint", .format = cell_text },
	{ 0 },
};

static int severity(const json_t *row)
{
	static const char *const states[] = { "live", "joining", "recovering", "expired", "revoked" };
	int rank = sizeof states / sizeof *states - 1;
	while (rank > 0 && strcmp(states[rank], text_of(row, "state")) != 0)
		rank--;
	return rank;
}

static int take_field(json_t *merged, const json_t *row, const char *field)
{
	json_t *value = json_object_get(row, field);
	return value ? json_object_set(merged, field, value) : 0;
}

/* Each member sees a part of a session. The whole has the sum of their counts, and the worst of their views. */
static bool merge_row(void *sessions, json_t *row)
{
	static const char *const counts[] = { "locks", "waiters", "delegations" };
	static const char *const names[] = { "host", "mountpoint", "volume", "version", "key_id" };
	json_t *merged = json_object_get(sessions, text_of(row, "session"));
	if (!merged)
		return !json_is_object(row) || json_object_set(sessions, text_of(row, "session"), row) == 0;
	int failed = 0;
	for (size_t i = 0; i < sizeof counts / sizeof *counts; i++) {
		uint64_t sum = (uint64_t)number_of(merged, counts[i]) + (uint64_t)number_of(row, counts[i]);
		failed |= json_object_set_new(merged, counts[i], json_integer((json_int_t)sum));
	}
	for (size_t i = 0; i < sizeof names / sizeof *names; i++)
		if (!*text_of(merged, names[i]))
			failed |= take_field(merged, row, names[i]);
	if (number_of(row, "silent_ms") > number_of(merged, "silent_ms"))
		failed |= take_field(merged, row, "silent_ms");
	if (severity(row) > severity(merged))
		failed |= take_field(merged, row, "state");
	return !failed;
}

static enum exit_status gather_service(struct service *service, json_t *sessions)
{
	enum exit_status status = EXIT_OK;
	for (size_t i = 0; i < json_array_size(service->members); i++) {
		const json_t *member = json_array_get(service->members, i);
		if (member_is_reachable(member))
			note_status(&status, service_list(service, text_of(member, "address"), "/v1/sessions", NULL,
							  merge_row, sessions));
	}
	for (void *at = json_object_iter(sessions); at; at = json_object_iter_next(sessions, at)) {
		json_t *row = json_object_iter_value(at);
		if (!json_object_get(row, "service") && !row_name_service(row, service_id(service)))
			return complain(EXIT_FAILED, "out of memory");
	}
	return status;
}

/* `*ret_sessions` maps ids to rows. It stays NULL if no member could be asked. */
static enum exit_status gather(struct services *services, json_t **ret_sessions)
{
	enum exit_status status = EXIT_OK;
	if (!services_find_members(services, &status))
		return status;
	if (!(*ret_sessions = json_object()))
		return complain(EXIT_FAILED, "out of memory");
	for (size_t i = 0; i < services->count; i++)
		note_status(&status, gather_service(&services->each[i], *ret_sessions));
	return status;
}

static enum exit_status print_sessions(const struct service *service, const char *name, json_t *sessions)
{
	struct listing listing;
	listing_begin(&listing, name, columns, service->options->json);
	for (void *at = json_object_iter(sessions); at; at = json_object_iter_next(sessions, at))
		listing_add(&listing, json_object_iter_value(at));
	return listing_end(&listing);
}

enum exit_status command_sessions(struct services *services, const char *operand)
{
	json_auto_t *sessions = NULL;
	enum exit_status status = gather(services, &sessions);
	if (sessions)
		note_status(&status, print_sessions(&services->each[0], "sessions", sessions));
	return status;
}

/* The roster is the whole service's, so one member that knows the session is enough. */
static enum exit_status evict_session(struct service *service, const char *id)
{
	enum exit_status status = EXIT_OK;
	for (size_t i = 0; i < json_array_size(service->members) && status != EXIT_DENIED; i++) {
		const json_t *member = json_array_get(service->members, i);
		if (strcmp(text_of(member, "state"), "granting") != 0 &&
		    strcmp(text_of(member, "state"), "recovering") != 0)
			continue;
		json_auto_t *arguments = json_pack("{ss}", "session", id);
		json_auto_t *reply = NULL;
		status = service_change(service, text_of(member, "address"), "/v1/evict", arguments, &reply);
		if (json_is_true(json_object_get(reply, "evicted")))
			return EXIT_OK;
	}
	return status != EXIT_OK ? status : complain(EXIT_FAILED, "no server can evict session %s now", id);
}

/* Leaves the evicted ones in `sessions`. */
static enum exit_status evict_matching(struct service *service, json_t *sessions, const char *name)
{
	enum exit_status status = EXIT_OK;
	const char *id;
	json_t *row;
	void *next;
	json_object_foreach_safe(sessions, next, id, row)
	{
		bool wanted = strcasecmp(id, name) == 0 || (*name && strcasecmp(text_of(row, "host"), name) == 0);
		enum exit_status outcome = wanted && status != EXIT_DENIED ? evict_session(service, id) : EXIT_OK;
		note_status(&status, outcome);
		if (!wanted || outcome != EXIT_OK || status == EXIT_DENIED)
			json_object_del(sessions, id);
		else if (json_object_set_new(row, "state", json_string("revoked")) < 0)
			return complain(EXIT_FAILED, "out of memory");
	}
	return status;
}

enum exit_status command_evict(struct services *services, const char *name)
{
	struct service *service = &services->each[0];
	json_auto_t *sessions = NULL;
	enum exit_status gathered = gather(services, &sessions);
	if (!sessions)
		return gathered;
	enum exit_status status = evict_matching(service, sessions, name);
	if (!json_object_size(sessions)) {
		note_status(&status, gathered);
		return status != EXIT_OK ? status
					 : complain(EXIT_FAILED,
						    "no session has the host or id '%s'; see latchctl sessions", name);
	}
	note_status(&status, print_sessions(service, "evicted", sessions));
	if (!service->options->json)
		puts("Evicted. The locks pass on within one lease, once the host is fenced.");
	return status;
}
