/* The mount's state as JSON, for latchctl. docs/monitoring.md describes it. */
#include "fs/locks/keys.h"
#include "fs/locks/status_settings.h"
#include "fs/locks/tenure.h"
#include "support/log.h"

#include <errno.h>
#include <inttypes.h>
#include <jansson.h>
#include <string.h>

enum {
	STATUS_VERSION = 1,
	GROWTH_BYTES = 256, /* counters may grow between asking for the size and asking for the value */
};

struct count {
	const char *name;
	uint64_t value;
};

static int add_counts(json_t *object, const struct count *counts)
{
	int failed = 0;
	for (; counts->name; counts++)
		failed |= json_object_set_new(object, counts->name, json_integer((json_int_t)counts->value));
	return failed;
}

static int add_counters(json_t *status, const struct locks *locks, const struct session_counters *counters)
{
	const struct count counts[] = {
		{ "requests", counters->requests },
		{ "failed_requests", counters->failed_requests },
		{ "grants", counters->grants },
		{ "local_grants", counters->local_grants },
		{ "conflicts", counters->conflicts },
		{ "timeouts", counters->timeouts },
		{ "deadlocks", counters->deadlocks },
		{ "recalls", counters->recalls },
		{ "claims", counters->claims },
		{ "lost_sessions", counters->lost_sessions },
		{ "lost_locks", counters->lost_locks },
		{ "token_grants", counters->token_grants },
		{ "token_recalls", counters->token_recalls },
		{ "unordered_write_backs", counters->unordered_write_backs },
		{ "fenced_calls", locks->fenced_calls },
		{ "failed_publishes", locks->failed_publishes },
		{ "directory_locks", locks->directories.locks_seen },
		{ "slow_calls", locks->slow_calls },
		{ "dropped_log_lines", log_dropped_lines() },
		{ NULL, 0 },
	};
	json_t *object = json_object();
	int failed = add_counts(object, counts);
	failed |= json_object_set_new(status, "cached_files", json_integer((json_int_t)locks->tree->node_count));
	return failed | json_object_set_new(status, "counters", object);
}

static void add_member(void *context, const char *address)
{
	json_t **members = context;
	if (json_array_append_new(*members, text_or_null(address)) == 0)
		return;
	json_decref(*members);
	*members = NULL;
}

/* NULL if memory is short. */
static json_t *list_members(struct locks *locks)
{
	json_t *members = json_array();
	lock_client_each_server(locks->client, add_member, &members);
	return members;
}

static int add_session(json_t *status, struct locks *locks)
{
	static const char *const phases[] = {
		[PHASE_CONNECTING] = "connecting",
		[PHASE_LIVE] = "live",
		[PHASE_IN_DOUBT] = "in doubt",
		[PHASE_CLOSED] = "closed",
	};
	struct session_report report;
	lock_client_report(locks->client, &report);
	const struct count counts[] = {
		{ "epoch", report.epoch },
		{ "lease_ms", report.lease_ms },
		{ "owners", report.servers },
		{ "locks", report.locks },
		{ "waiters", report.waiters },
		{ "delegations", report.delegations },
		{ "fenced", locks->lost_holders + tokens_count_fenced(locks) },
		{ "tokens", tokens_count(locks) },
		{ NULL, 0 },
	};
	int failed = json_object_set_new(status, "state", json_string(phases[report.phase]));
	failed |=
		json_object_set_new(status, "lock_error", text_or_null(*report.lock_error ? report.lock_error : NULL));
	failed |= json_object_set_new(status, "session", json_sprintf("%016" PRIx64, report.session));
	failed |= json_object_set_new(status, "service", json_sprintf("%016" PRIx64, report.service));
	failed |= json_object_set_new(status, "members", list_members(locks));
	failed |= add_counts(status, counts);
	return failed | add_counters(status, locks, &report.counters);
}

static int add_health(json_t *status, const struct health_report *health)
{
	static const struct {
		const char *backing, *marker;
	} words[] = {
		[HEALTH_OK] = { "ok", "ok" },
		[BACKING_HUNG] = { "hung", "unknown" },
		[BACKING_FAILED] = { "failed", "unknown" },
		[MARKER_GONE] = { "ok", "gone" },
		[MARKER_CHANGED] = { "ok", "changed" },
	};
	const char *error = health->error ? strerror(-health->error) : NULL;
	int failed = json_object_set_new(status, "backing_state", json_string(words[health->state].backing));
	failed |= json_object_set_new(status, "backing_error", text_or_null(error));
	failed |= json_object_set_new(status, "marker", json_string(words[health->state].marker));
	return failed;
}

static int add_file(json_t *status, struct locks *locks, struct node *node)
{
	char *path = node_volume_path(locks->tree, node), *key = NULL;
	int failed = file_key_name(locks, node, &key) == -ENOMEM || !path;
	failed |= json_object_set_new(status, "path", text_or_null(path));
	failed |= json_object_set_new(status, "key", key ? json_string(key) : json_null());
	free(path);
	free(key);
	return failed;
}

void locks_reply_status(struct locks *locks, fuse_req_t request, struct node *node, size_t size)
{
	struct health_report health = health_check(locks->health);
	json_t *status = json_pack("{si ss}", "version", STATUS_VERSION, "release", LATCHFS_VERSION);
	bool failed = !status || status_add_settings(status, locks->config) || add_session(status, locks) ||
		      add_health(status, &health) || add_file(status, locks, node);
	char *text = failed ? NULL : json_dumps(status, JSON_COMPACT);
	if (!text)
		fuse_reply_err(request, ENOMEM);
	else if (size == 0)
		fuse_reply_xattr(request, strlen(text) + GROWTH_BYTES);
	else if (size < strlen(text))
		fuse_reply_err(request, ERANGE);
	else
		fuse_reply_buf(request, text, strlen(text));
	free(text);
	json_decref(status);
}
