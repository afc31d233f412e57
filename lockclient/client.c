/* The lock client's entry points, and the session's hooks. */
#include "lockclient/exchange.h"
#include "lockclient/internal.h"
#include "support/clock.h"
#include "support/log.h"

#include <errno.h>
#include <sodium.h>
#include <stdio.h>

static uint32_t random_below(void *context, uint32_t bound)
{
	return randombytes_uniform(bound);
}

static uint64_t wall_clock_us(void *context)
{
	struct timespec now;
	if (clock_gettime(CLOCK_REALTIME, &now) < 0 || now.tv_sec < 0)
		return 0;
	return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

static void describe(void *context, uint64_t handle, int32_t pid, struct label_buffer *label)
{
	const struct lock_client *client = context;
	if (client->hooks.describe)
		client->hooks.describe(client->hooks.context, handle, pid, label);
}

static void report_lost(void *context, const struct held_lock *held, const char *cause)
{
	struct lock_client *client = context;
	/* An eviction comes with no doubt before it. Until client_settle, the fence must not take its fast path. */
	atomic_store(&client->safe_until_ms, 0);
	client->hooks.lost(client->hooks.context, held, cause);
}

static int admit(void *context, struct lock_call *call)
{
	struct lock_client *client = context;
	return client->hooks.admit ? client->hooks.admit(client->hooks.context, call) : 0;
}

static int start_publish(void *context, const char *key)
{
	struct lock_client *client = context;
	return client->hooks.start_publish(client->hooks.context, key);
}

static uint64_t check_marker(void *context)
{
	struct lock_client *client = context;
	return client->hooks.check_marker(client->hooks.context);
}

static bool report_change(void *context, enum change_kind kind, const char *key, int64_t made_by_ms)
{
	struct lock_client *client = context;
	return client->hooks.changed(client->hooks.context, kind, key, made_by_ms);
}

static void report_onehost(void *context, const char *key, const char *host)
{
	struct lock_client *client = context;
	client->hooks.onehost(client->hooks.context, key, host);
}

static void report_token_recall(void *context, uint64_t handle)
{
	struct lock_client *client = context;
	client->hooks.token_recalled(client->hooks.context, handle);
}

static void report_unordered(void *context, const char *key, const char *path, const char *host)
{
	struct lock_client *client = context;
	client->hooks.unordered(client->hooks.context, key, path, host);
}

static void start_describing(void *context)
{
	struct lock_client *client = context;
	client->hooks.start_describing(client->hooks.context);
}

static void hear_notice(void *context, enum session_notice notice, const char *text)
{
	struct lock_client *client = context;
	switch (notice) {
	case NOTICE_CONNECTED:
		log_at(client->was_away ? LEVEL_INFO : LEVEL_DEBUG, "connected to the lock server at %s", text);
		client->was_connected = true;
		client->was_away = false;
		client->foreign_service = 0;
		break;
	case NOTICE_LOST:
		log_warning("starting a new session, as the last one has ended: %s", text);
		break;
	}
}

int lock_client_start(const struct session_config *config, const struct transport_config *transport,
		      const struct lock_client_hooks *hooks, struct lock_client **ret_client)
{
	if (sodium_init() < 0)
		return -EIO;
	struct lock_client *client = calloc(1, sizeof *client);
	if (!client)
		return -ENOMEM;
	client->config = config;
	client->transport = transport;
	client->hooks = *hooks;
	client->session_hooks = (struct session_hooks){
		.context = client,
		.new_identity = exchange_new_identity,
		.random_below = random_below,
		.wall_clock_us = wall_clock_us,
		.describe = describe,
		.lost = report_lost,
		.notice = hear_notice,
		.admit = admit,
		.start_publish = start_publish,
		.check_marker = hooks->check_marker ? check_marker : NULL,
		.changed = hooks->changed ? report_change : NULL,
		.onehost = hooks->onehost ? report_onehost : NULL,
		.token_recalled = hooks->token_recalled ? report_token_recall : NULL,
		.unordered = hooks->unordered ? report_unordered : NULL,
		.start_describing = hooks->start_describing ? start_describing : NULL,
	};
	client->mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	client->fencing_freed = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
	atomic_init(&client->safe_until_ms, NEVER);
	int result = client_condition_init(&client->progress);
	if (result < 0) {
		free(client);
		return result;
	}
	client->session = session_new(config, &client->session_hooks, clock_now_ms());
	result = client->session ? threads_start(client) : -ENOMEM;
	if (result < 0)
		lock_client_free(client);
	else
		*ret_client = client;
	return result;
}

static enum session_phase phase_of(const struct lock_client *client)
{
	struct session_report report;
	session_report(client->session, clock_now_ms(), &report);
	return report.phase;
}

static void client_watch(struct lock_client *client, int64_t until_ms)
{
	client->watchers++;
	client_wait(client, &client->progress, until_ms);
	client->watchers--;
}

int lock_client_await(struct lock_client *client, int64_t timeout_ms, char error[ERROR_BYTES])
{
	int64_t now = clock_now_ms(), deadline_ms = now + earlier(timeout_ms, NEVER - now);
	pthread_mutex_lock(&client->mutex);
	while (phase_of(client) == PHASE_CONNECTING && client->last_failure != -EACCES && clock_now_ms() < deadline_ms)
		client_watch(client, deadline_ms);
	int result = 0;
	if (phase_of(client) == PHASE_CONNECTING) {
		result = client->last_failure == -EACCES ? -EACCES : -ETIMEDOUT;
		explain(error, result, "%s",
			client->last_failure ? client->last_error
					     : "the lock server did not answer in time; check that latchd is running");
	}
	pthread_mutex_unlock(&client->mutex);
	return result;
}

void lock_client_close(struct lock_client *client)
{
	pthread_mutex_lock(&client->mutex);
	int64_t now = clock_now_ms(), deadline_ms = now + client->config->timeout_ms;
	session_close(client->session, now);
	client->was_connected = false;
	client_deliver_and_unlock(client, now, NULL);

	pthread_mutex_lock(&client->mutex);
	while (!client->stopping && phase_of(client) != PHASE_CLOSED && clock_now_ms() < deadline_ms)
		client_watch(client, deadline_ms);
	if (!client->stopping && phase_of(client) != PHASE_CLOSED)
		log_warning("the lock server could not be told of the unmount; its locks pass on after one lease");
	pthread_mutex_unlock(&client->mutex);
	threads_stop(client);
}

void lock_client_free(struct lock_client *client)
{
	if (!client)
		return;
	threads_stop(client);
	threads_done(client);
	for (unsigned link = 0; link < LINK_COUNT; link++)
		for (enum lane lane = 0; lane < LANE_COUNT; lane++)
			transport_free(client->lanes[link][lane].transport);
	for (size_t i = 0; i < FENCING_TRANSPORTS; i++)
		transport_free(client->fencing[i].transport);
	session_free(client->session);
	pthread_cond_destroy(&client->progress);
	pthread_mutex_destroy(&client->mutex);
	free(client);
}

int lock_client_submit(struct lock_client *client, struct lock_call *call)
{
	pthread_mutex_lock(&client->mutex);
	int64_t now = clock_now_ms();
	struct own_call own = { .result = session_submit(client->session, call, now) };
	if (own.result == CALL_PENDING) {
		own.serial = call->state.serial;
		unsigned link = session_call_link(call, now);
		/* Another thread may finish the call during the round trip, so it is not touched again. */
		if (link)
			now = client_round_trip(client, link, LANE_OPS, now);
	}
	client_deliver_and_unlock(client, now, &own);
	return own.result;
}

void lock_client_cancel(struct lock_client *client, struct lock_call *call, int reason)
{
	pthread_mutex_lock(&client->mutex);
	int64_t now = clock_now_ms();
	session_cancel(client->session, call, reason, now);
	client->has_undelivered = true;
	worker_wake(&client->timer);
	client_settle(client, now);
	pthread_mutex_unlock(&client->mutex);
}

void lock_client_expect_release(struct lock_client *client, const char *key, uint64_t handle)
{
	pthread_mutex_lock(&client->mutex);
	session_expect_release(client->session, key, handle);
	pthread_mutex_unlock(&client->mutex);
}

void lock_client_refreshed(struct lock_client *client, struct lock_call *call)
{
	pthread_mutex_lock(&client->mutex);
	int64_t now = clock_now_ms();
	session_refreshed(client->session, call, now);
	client_deliver_and_unlock(client, now, NULL);
}

void lock_client_published(struct lock_client *client, const char *key)
{
	pthread_mutex_lock(&client->mutex);
	int64_t now = clock_now_ms();
	session_published(client->session, key, now);
	client_deliver_and_unlock(client, now, NULL);
}

void lock_client_marker_checked(struct lock_client *client, uint64_t check, struct marker_look marker)
{
	pthread_mutex_lock(&client->mutex);
	int64_t now = clock_now_ms();
	session_marker_checked(client->session, check, marker, now);
	client_deliver_and_unlock(client, now, NULL);
}

void lock_client_set_displaced(struct lock_client *client, bool is_displaced)
{
	pthread_mutex_lock(&client->mutex);
	int64_t now = clock_now_ms();
	session_set_displaced(client->session, is_displaced, now);
	client_deliver_and_unlock(client, now, NULL);
}

void lock_client_note_change(struct lock_client *client, enum change_kind kind, const char *key)
{
	pthread_mutex_lock(&client->mutex);
	int64_t now = clock_now_ms();
	session_note_change(client->session, kind, key, now);
	client_settle(client, now);
	pthread_mutex_unlock(&client->mutex);
}

uint64_t lock_client_change_sendings(struct lock_client *client)
{
	return client->change_sendings;
}

bool lock_client_has_tokens(struct lock_client *client)
{
	pthread_mutex_lock(&client->mutex);
	bool has_tokens = session_has_tokens(client->session);
	pthread_mutex_unlock(&client->mutex);
	return has_tokens;
}

bool lock_client_holds_write_lock(struct lock_client *client, const char *key, int64_t offset)
{
	pthread_mutex_lock(&client->mutex);
	bool holds = session_holds_write_lock(client->session, key, offset);
	pthread_mutex_unlock(&client->mutex);
	return holds;
}

void lock_client_note_write_back(struct lock_client *client, const char *key, const char *path, int64_t cached_ms)
{
	pthread_mutex_lock(&client->mutex);
	int64_t now = clock_now_ms();
	session_note_write_back(client->session, key, path, cached_ms, now);
	client_settle(client, now);
	pthread_mutex_unlock(&client->mutex);
}

bool lock_client_is_safe(struct lock_client *client)
{
	int64_t safe_until = atomic_load(&client->safe_until_ms);
	return safe_until == NEVER || clock_now_ms() < safe_until;
}

void lock_client_each_in_doubt(struct lock_client *client, held_lock_visitor *visit, void *context)
{
	pthread_mutex_lock(&client->mutex);
	session_each_in_doubt(client->session, clock_now_ms(), visit, context);
	pthread_mutex_unlock(&client->mutex);
}

void lock_client_each_held(struct lock_client *client, held_lock_visitor *visit, void *context)
{
	pthread_mutex_lock(&client->mutex);
	session_each_in_doubt(client->session, NEVER, visit, context);
	pthread_mutex_unlock(&client->mutex);
}

bool lock_client_holds_in_doubt(struct lock_client *client, const char *key, uint64_t handle, int64_t *ret_cutoff_ms)
{
	pthread_mutex_lock(&client->mutex);
	bool in_doubt = session_holds_in_doubt(client->session, key, handle, clock_now_ms(), ret_cutoff_ms);
	pthread_mutex_unlock(&client->mutex);
	return in_doubt;
}

bool lock_client_begin_descriptions(struct lock_client *client, lock_user_visitor *visit, void *context)
{
	pthread_mutex_lock(&client->mutex);
	bool is_wanted = session_begin_descriptions(client->session, visit, context);
	pthread_mutex_unlock(&client->mutex);
	return is_wanted;
}

void lock_client_describe(struct lock_client *client, const struct lock_user *user, const struct lock_label *label)
{
	pthread_mutex_lock(&client->mutex);
	session_describe(client->session, user, label);
	client_settle(client, clock_now_ms());
	pthread_mutex_unlock(&client->mutex);
}

void lock_client_end_descriptions(struct lock_client *client)
{
	pthread_mutex_lock(&client->mutex);
	session_end_descriptions(client->session);
	client_settle(client, clock_now_ms());
	pthread_mutex_unlock(&client->mutex);
}

void lock_client_each_server(struct lock_client *client, void (*visit)(void *context, const char *address),
			     void *context)
{
	pthread_mutex_lock(&client->mutex);
	session_each_server(client->session, visit, context);
	pthread_mutex_unlock(&client->mutex);
}

void lock_client_report(struct lock_client *client, struct session_report *ret_report)
{
	pthread_mutex_lock(&client->mutex);
	session_report(client->session, clock_now_ms(), ret_report);
	unsigned link = ret_report->failing_link;
	if (link < LINK_COUNT && client->health[link].error[0])
		(void)snprintf(ret_report->lock_error, sizeof ret_report->lock_error, "%s", client->health[link].error);
	pthread_mutex_unlock(&client->mutex);
}
