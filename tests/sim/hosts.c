#include "tests/sim/hosts.h"

#include "core/timing.h"
#include "tests/sim/callers.h"
#include "tests/sim/calls.h"
#include "tests/sim/markers.h"
#include "tests/sim/messages.h"
#include "tests/sim/network.h"
#include "tests/sim/tokens.h"
#include "tests/sim/verdicts.h"
#include "tests/sim/weather.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

struct host hosts[MAX_HOSTS];
unsigned host_count;

static const char *addresses[MAX_HOSTS][MAX_SERVERS];
static unsigned identities;
static bool shut_down;

/* The first digit is random, so that no host always wins ties; the second is the host's number. */
static void new_identity(void *context, uint64_t *ret_session, uint8_t ret_proof[PROOF_BYTES])
{
	struct host *host = context;
	host->session_id = *ret_session = (uint64_t)(0xa + random_below(6)) << 16 | host->index << 12 | ++identities;
	memset(ret_proof, 1, PROOF_BYTES);
	TRACE(&host->machine, "is session %" PRIx64, host->session_id);
}

static uint32_t jitter(void *context, uint32_t bound)
{
	return random_below(bound);
}

static uint64_t wall_clock_us(void *context)
{
	const struct host *host = context;
	return (uint64_t)(world.now + host->machine.clock_offset % MS(200) + 1);
}

static void describe(void *context, uint64_t handle, int32_t pid, struct label_buffer *label)
{
	strcpy(label->command, "app");
	strcpy(label->path, "/file");
}

static void on_lost(void *context, const struct held_lock *held, const char *cause)
{
	struct host *host = context;
	TRACE(&host->machine, "LOST %s handle %" PRIu64 ": %s", key_text(held->key), held->handle, cause);
	CHECK(weather_may_cost_locks(), "a lock was lost for no good reason: %s", cause);
	if (held->handle) {
		ledger_lose(host, held->handle);
		if (!tokens_on_loss(host, held->handle))
			callers_fence(held->handle);
	}
}

static void on_notice(void *context, enum session_notice notice, const char *text)
{
	static const char *const names[] = { [NOTICE_CONNECTED] = "connected", [NOTICE_LOST] = "lost" };
	struct host *host = context;
	TRACE(&host->machine, "notice: %s %s", names[notice], text);
	if (notice == NOTICE_CONNECTED)
		host->connected_at = world.now;
	if (notice == NOTICE_LOST) {
		freshness_drop_all_pages(host);
		verdicts_note_session_end();
	}
}

static void on_onehost(void *context, const char *key, const char *rival)
{
	const struct host *host = context;
	TRACE(&host->machine, "is kept off %s by %s", key_text(key), rival ? rival : "another host");
}

static void on_unordered(void *context, const char *key, const char *path, const char *rival)
{
	const struct host *host = context;
	TRACE(&host->machine, "is warned of write-backs to %s by %s", key_text(key), rival ? rival : "another host");
	CHECK(path && strcmp(path, "/file") == 0, "a warning has lost its path");
}

void host_collect(struct host *host)
{
	calls_note_releases(host);
	for (struct lock_call *call; (call = session_next_finished(host->session));)
		call->done(call);
}

struct publish_job {
	struct host *host;
	const char *key;
};

static void end_publish(void *context)
{
	const struct publish_job *job = context;
	TRACE(&job->host->machine, "has published %s", key_text(job->key));
	session_published(job->host->session, job->key, machine_clock(&job->host->machine));
}

static int start_publish(void *context, const char *key)
{
	struct host *host = context;
	if (world.weather == WEATHER_STORM && !world.healed && chance(10))
		return -ENOMEM;
	TRACE(&host->machine, "publishes %s", key_text(key));
	struct publish_job *job = world_copy(&(struct publish_job){ host, key }, sizeof *job);
	freshness_publish(host, file_of_key(key), PUBLISHED_ALL, end_publish, job);
	return 0;
}

void host_on_outcome(struct host *host, unsigned link, enum lane lane, const struct reply *reply)
{
	struct flight *flight = &host->flights[link][lane];
	flight->exchange = NULL;
	flight->ticket.took_us = world.now - flight->sent_at;
	if (reply)
		session_on_reply(host->session, &flight->ticket, reply, machine_clock(&host->machine));
	else
		session_on_failure(host->session, &flight->ticket, machine_clock(&host->machine));
	host_collect(host);
}

static int64_t lane_due(const struct host *host, unsigned link, enum lane lane)
{
	const struct flight *flight = &host->flights[link][lane];
	return flight->exchange ? flight->ticket.sent_ms + flight->ticket.timeout_ms
				: session_request_due(host->session, link, lane);
}

static void run_lane(struct host *host, unsigned link, enum lane lane, int64_t now)
{
	struct flight *flight = &host->flights[link][lane];
	struct request request;
	if (flight->exchange) {
		network_abandon(flight->exchange);
		host_on_outcome(host, link, lane, NULL);
	} else if (session_next_request(host->session, link, lane, now, &request, &flight->ticket)) {
		/* Whoever asks who is there may be about to make a volume. */
		request.calls_roll = link == 0 && chance(30);
		flight->sent_at = world.now;
		flight->exchange = network_send(host, &flight->ticket, &request);
	}
	host_collect(host);
}

/* Returns when a lane next needs attention. After any work that is at once, as one lane can wake another. */
static int64_t run_lanes(struct host *host, int64_t now)
{
	unsigned links = session_link_count(host->session);
	CHECK(links <= MAX_LINKS, "runaway: %u links", links);
	int64_t next = NEVER;
	for (unsigned link = 0; link < links; link++) {
		for (enum lane lane = 0; lane < LANE_COUNT; lane++) {
			int64_t due = lane_due(host, link, lane);
			if (due <= now)
				run_lane(host, link, lane, now);
			next = earlier(next, due);
		}
	}
	return next;
}

static bool has_closed(const struct host *host, int64_t now)
{
	struct session_report report;
	session_report(host->session, now, &report);
	return report.phase == PHASE_CLOSED;
}

static bool is_drained(const struct host *host)
{
	for (unsigned link = 1; link < session_link_count(host->session); link++)
		if (session_has_ops(host->session, link))
			return false;
	return true;
}

static void run_host(struct machine *machine)
{
	struct host *host = (struct host *)machine;
	int64_t now = machine_clock(machine);
	host_collect(host);
	if (session_tick_due(host->session) <= now) {
		session_tick(host->session, now);
		host_collect(host);
	}
	if (host->uses_tokens)
		tokens_mind_doubt(host);
	int64_t due = run_lanes(host, now);
	if (due <= now)
		due = run_lanes(host, now);
	machine_set_alarm(machine, earlier(due, session_tick_due(host->session)));
	if (is_drained(host))
		host->drained_at = world.now;
	/* A difference lasts, and this check is the dearest. */
	if (world.steps % 4 == 0)
		ledger_check_mirror(host);
	if (host->unmounting && has_closed(host, now))
		host_crash(host, random_scale(MS(1), MS(200)));
}

static void start_again(void *host)
{
	host_start(host);
}

static void configure(struct host *host)
{
	unsigned first = random_below(server_count);
	for (unsigned i = 0; i < server_count; i++)
		addresses[host->index][i] = servers[(first + i) % server_count].machine.name;
	host->config = (struct session_config){
		.servers = addresses[host->index],
		.server_count = server_count,
		.service = SERVICE_ID,
		.introduction = { .host = host->machine.name,
				  .mountpoint = "/mnt",
				  .volume = VOLUME_ID,
				  .marker_inode = markers_inode_at_mount() },
		.timeout_ms = world.weather == WEATHER_STORM ? random_scale(50, 5000) : 20000,
		.backoff_min_ms = 20,
		.backoff_max_ms = 200,
	};
	host->config.maxwait_ms = chance(10) ? random_scale(100, 3000) : 0;
	host->config.local = host_count == 1 && !volume.ignores_case && !host->uses_tokens && chance(40);
	host->config.poll = chance(20);
	host->config.delegate = chance(70);
	host->config.withheld_features = world.has_old_parties && !host->uses_tokens && chance(50) ? ALL_FEATURES : 0;
	host->config.introduction.ignores_case = volume.ignores_case && !host->config.withheld_features;
	/* Such a mount keeps a delegation when its own rename puts a lock on another spelling of that key. */
	if (volume.ignores_case && host->config.withheld_features)
		host->config.delegate = false;
	if (!host->uses_tokens && chance(30))
		host->config.withheld_features |= FEATURE_TOKENS;
	if (freshness_may_hang(host))
		host->config.timeout_ms = HANG_TIMEOUT_MS;
	host->hooks = (struct session_hooks){
		.context = host,
		.new_identity = new_identity,
		.random_below = jitter,
		.wall_clock_us = wall_clock_us,
		.describe = describe,
		.lost = on_lost,
		.notice = on_notice,
		.admit = calls_admit,
		.start_publish = start_publish,
		.granted = calls_on_granted,
		.check_marker = markers_start_check,
		.changed = freshness_on_change,
		.onehost = on_onehost,
		.token_recalled = tokens_on_recall,
		.unordered = on_unordered,
	};
}

void host_start(struct host *host)
{
	if (host->machine.up || shut_down)
		return;
	configure(host);
	TRACE(&host->machine, "STARTS: timeout %" PRId64 ", maxwait %" PRId64 ", wait=%s, %sdelegate%s%s%s",
	      host->config.timeout_ms, host->config.maxwait_ms, host->config.poll ? "poll" : "wake",
	      host->config.delegate ? "" : "no", host->config.local ? ", local" : "",
	      host->config.withheld_features == ALL_FEATURES ? ", old" : "", host->uses_tokens ? ", tokens" : "");
	host->session = session_new(&host->config, &host->hooks, machine_clock(&host->machine));
	if (!host->session) {
		world_schedule(NULL, MS(10), start_again, host);
		return;
	}
	freshness_start(host);
	host->machine.up = true;
	host->unmounting = false;
	host->upgrades = 0;
	callers_start(host);
	tokens_start(host);
	run_host(&host->machine);
}

static void end_applications(struct host *host)
{
	verdicts_note_session_end();
	callers_stop(host);
	tokens_stop(host);
	ledger_forget(host);
	freshness_forget(host);
}

static void stop(struct host *host)
{
	if (!host->machine.up)
		return;
	machine_crash(&host->machine);
	for (unsigned link = 0; link < MAX_LINKS; link++) {
		for (enum lane lane = 0; lane < LANE_COUNT; lane++) {
			if (host->flights[link][lane].exchange)
				network_abandon(host->flights[link][lane].exchange);
			host->flights[link][lane].exchange = NULL;
		}
	}
	session_free(host->session);
	host->session = NULL;
	end_applications(host);
}

void host_crash(struct host *host, int64_t downtime)
{
	TRACE(&host->machine, host->unmounting ? "EXITS" : "CRASHES");
	stop(host);
	world_schedule(NULL, downtime, start_again, host);
}

static void give_up_closing(void *host)
{
	if (!shut_down)
		host_crash(host, MS(1));
}

static void close_session(void *context)
{
	struct host *host = context;
	if (host->unmounting)
		return;
	TRACE(&host->machine, "UNMOUNTS");
	host->unmounting = true;
	host->upgrades = 0;
	end_applications(host);
	session_close(host->session, machine_clock(&host->machine));
	world_schedule(&host->machine, MS(host->config.timeout_ms), give_up_closing, host);
}

void host_unmount(struct host *host)
{
	if (host->machine.up)
		world_schedule(&host->machine, 0, close_session, host);
}

void hosts_shut_down(void)
{
	shut_down = true;
	for (unsigned i = 0; i < host_count; i++)
		host_unmount(&hosts[i]);
}

void hosts_setup(void)
{
	shut_down = false;
	identities = 0;
	host_count = chance(6) ? 1 : chance(10) ? MAX_HOSTS : 2 + random_below(2);
	for (unsigned i = 0; i < host_count; i++) {
		hosts[i].index = i;
		hosts[i].uses_tokens = volume.has_tokens && (i == 0 || chance(65));
		hosts[i].session_id = 0;
		hosts[i].drained_at = 0;
		memset(hosts[i].flights, 0, sizeof hosts[i].flights);
		machine_add(&hosts[i].machine, "host", i, run_host);
		hosts[i].machine.up = false;
		world_schedule(NULL, random_scale(1, MS(50)), start_again, &hosts[i]);
	}
}

void hosts_teardown(void)
{
	for (unsigned i = 0; i < host_count; i++)
		stop(&hosts[i]);
}

struct doubt_search {
	const char *key;
	uint64_t handle;
	int64_t now;
	enum standing standing;
};

static void note_doubt(void *context, const struct held_lock *held)
{
	struct doubt_search *search = context;
	if (held->handle == search->handle && strcmp(held->key, search->key) == 0)
		search->standing = search->now < held->cutoff_ms ? STANDING_IN_DOUBT : STANDING_CUT_OFF;
}

enum standing host_standing(const struct host *host, const char *key, uint64_t handle)
{
	struct doubt_search search = { key, handle, machine_clock(&host->machine), STANDING_SAFE };
	if (search.now >= session_safe_until(host->session))
		session_each_in_doubt(host->session, search.now, note_doubt, &search);
	int64_t cutoff_ms = NEVER;
	bool in_doubt = session_holds_in_doubt(host->session, key, handle, search.now, &cutoff_ms);
	enum standing by_key = search.now >= cutoff_ms ? STANDING_CUT_OFF
			       : in_doubt	       ? STANDING_IN_DOUBT
						       : STANDING_SAFE;
	/* With handle 0, the question by key also counts the key's locks. */
	CHECK(handle ? by_key == search.standing : by_key >= search.standing, "two views of doubt differ on %s",
	      key_text(key));
	return search.standing;
}
