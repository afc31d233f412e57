#include "server/api/metrics.h"

#include "server/authority/inspect.h"
#include "support/clock.h"
#include "support/id.h"
#include "support/log.h"

#include <microhttpd.h>
#include <stdio.h>
#include <stdlib.h>

static void declare(FILE *out, const char *name, const char *type, const char *help)
{
	fprintf(out, "# HELP latchd_%s %s\n# TYPE latchd_%s %s\n", name, help, name, type);
}

static void gauge(FILE *out, const char *name, double value, const char *help)
{
	declare(out, name, "gauge", help);
	fprintf(out, "latchd_%s %.16g\n", name, value);
}

static void counter(FILE *out, const char *name, uint64_t value, const char *help)
{
	declare(out, name, "counter", help);
	fprintf(out, "latchd_%s %" PRIu64 "\n", name, value);
}

static void histogram(FILE *out, const char *name, const struct histogram *times, const char *help)
{
	declare(out, name, "histogram", help);
	uint64_t count = 0, bound_ms = 1;
	for (int i = 0; i < HISTOGRAM_BUCKETS - 1; i++, bound_ms *= 10) {
		count += times->buckets[i];
		fprintf(out, "latchd_%s_bucket{le=\"%g\"} %" PRIu64 "\n", name, bound_ms / 1000.0, count);
	}
	count += times->buckets[HISTOGRAM_BUCKETS - 1];
	fprintf(out, "latchd_%s_bucket{le=\"+Inf\"} %" PRIu64 "\n", name, count);
	fprintf(out, "latchd_%s_sum %.3f\nlatchd_%s_count %" PRIu64 "\n", name, times->sum_ms / 1000.0, name, count);
}

static void write_state(FILE *out, const struct authority_report *report)
{
	declare(out, "info", "gauge", "The version, and the service that this server belongs to.");
	fprintf(out, "latchd_info{version=\"" LATCHFS_VERSION "\",service_id=\"" ID_FORMAT "\"} 1\n", report->service);
	gauge(out, "granting", report->granting, "1 if it answers lock calls for all of its slots.");
	gauge(out, "epoch", report->epoch, "Rises with each restart and each change of members.");
	gauge(out, "lease_seconds", report->lease_ms / 1000.0, "How long a silent mount keeps its locks.");
	gauge(out, "members", report->member_count, "Servers in the service.");
	gauge(out, "slots", __builtin_popcountll(report->owned_slots), "Slots that this server owns, of 64.");
	gauge(out, "recovering_slots", __builtin_popcountll(report->recovering_slots), "Slots being recovered.");
	gauge(out, "sessions", report->sessions, "Mounts with a session.");
	gauge(out, "locks", report->locks, "Locked ranges, apart from those under a delegation.");
	gauge(out, "waiters", report->waiters, "Lock calls that are waiting.");
	gauge(out, "oldest_waiter_seconds", report->oldest_waiter_ms / 1000.0,
	      "How long the oldest of them has waited.");
	gauge(out, "delegations", report->delegations, "Files whose locks a mount decides by itself.");
}

static void write_counters(FILE *out, const struct authority_counters *counters)
{
	counter(out, "exchanges_total", counters->requests, "Requests from mounts, keepalives included.");
	counter(out, "operations_total", counters->ops, "Operations that those requests carried.");
	counter(out, "grants_total", counters->grants, "Locks granted.");
	counter(out, "conflicts_total", counters->conflicts, "Lock calls that met a conflicting lock.");
	counter(out, "refusals_total", counters->refusals, "Locks and mounts refused, as at a limit.");
	counter(out, "foreign_requests_total", counters->foreign_requests,
		"Requests from mounts of another lock service, as after lost state.");
	counter(out, "timeouts_total", counters->cancelled, "Waits given up after a timeout, a signal or a deadlock.");
	counter(out, "delegation_grants_total", counters->delegations, "Delegations granted.");
	counter(out, "recalls_total", counters->recalls, "Delegations recalled.");
	counter(out, "token_grants_total", counters->token_grants, "Tokens of coherent files granted.");
	counter(out, "token_recalls_total", counters->token_recalls, "Tokens recalled for another host.");
	counter(out, "unordered_write_backs_total", counters->unordered_write_backs,
		"Write-backs of mapped pages that no lock ordered after another host's.");
	counter(out, "joins_total", counters->joins, "Sessions started.");
	counter(out, "expiries_total", counters->expiries, "Sessions revoked because their lease ran out.");
	counter(out, "evictions_total", counters->evictions, "Sessions revoked by an administrator.");
	counter(out, "lost_locks_total", counters->lost_locks, "Locks taken from revoked sessions.");
	counter(out, "recoveries_total", counters->recoveries, "Recoveries after a start or a takeover of slots.");
	histogram(out, "wait_seconds", &counters->wait, "Time from a lock call to its grant.");
	histogram(out, "hold_seconds", &counters->hold, "Time from a grant to its release.");
}

static void write_http(FILE *out, const struct http_statistics *http)
{
	static const char *const causes[DROP_CAUSES] = { "timeout", "crowded", "memory" };
	gauge(out, "connections", http->connections->count, "Open connections.");
	gauge(out, "max_connections", http->connections->limit, "The limit on open connections.");
	counter(out, "deferred_requests_total", http->deferred, "Requests that overload put behind keepalives.");
	declare(out, "dropped_connections_total", "counter", "Connections that the server dropped.");
	for (int cause = 0; cause < DROP_CAUSES; cause++)
		fprintf(out, "latchd_dropped_connections_total{cause=\"%s\"} %" PRIu64 "\n", causes[cause],
			http->connections->drops[cause]);
	declare(out, "http_responses_total", "counter", "Responses, by the class of their status.");
	for (const char *digit = "245"; *digit; digit++)
		fprintf(out, "latchd_http_responses_total{code=\"%cxx\"} %" PRIu64 "\n", *digit,
			http->responses[*digit - '0']);
}

static void write_all(FILE *out, const struct api *api)
{
	struct authority_report report;
	authority_report(api->authority, clock_now_ms(), &report);
	write_state(out, &report);
	gauge(out, "draining", api->draining, "1 once it has been told to hand its slots over.");
	gauge(out, "state_unwritable", api->store->failing, "1 while the state directory cannot be written.");
	write_counters(out, &report.counters);
	write_http(out, http_statistics(api->http));
	counter(out, "unauthorized_total", api->unauthorized, "Requests with a missing or wrong key or proof.");
	counter(out, "failed_reloads_total", api->failed_reloads, "Reloads that could not read a key or certificate.");
	counter(out, "dropped_log_lines_total", log_dropped_lines(),
		"Lines dropped as the log was blocked or failing.");
}

void metrics_serve(struct api *api, struct call *call)
{
	char *text = NULL;
	size_t length = 0;
	FILE *out = open_memstream(&text, &length);
	if (out) {
		write_all(out, api);
		if (ferror(out) | fclose(out)) {
			free(text);
			text = NULL;
		}
	}
	http_answer(call, MHD_HTTP_OK, "text/plain; version=0.0.4; charset=utf-8", text, length);
}
