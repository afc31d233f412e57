/* The threads that drive the session. */
#include "core/wire.h"
#include "lockclient/exchange.h"
#include "lockclient/internal.h"
#include "support/clock.h"
#include "support/log.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum { LONGEST_SLEEP_MS = 60 * 1000 };

void worker_wake(struct worker *worker)
{
	if (worker->wakes_ms)
		pthread_cond_signal(&worker->wake);
	worker->wakes_ms = 0;
}

/* A suspend makes a wake-up late, which is safe: the fence reads the clock itself. */
void client_wait(struct lock_client *client, pthread_cond_t *condition, int64_t until_ms)
{
	int64_t wait_ms = earlier(until_ms - clock_now_ms(), LONGEST_SLEEP_MS);
	if (wait_ms <= 0)
		return;
	struct timespec at = clock_deadline(CLOCK_MONOTONIC, wait_ms);
	pthread_cond_timedwait(condition, &client->mutex, &at);
}

static void worker_sleep(struct lock_client *client, struct worker *worker, int64_t until_ms)
{
	worker->wakes_ms = until_ms;
	if (!client->stopping)
		client_wait(client, &worker->wake, until_ms);
	worker->wakes_ms = 0;
}

static int64_t timer_due(const struct lock_client *client)
{
	return earlier(session_tick_due(client->session),
		       session_next_doubt(client->session, client->doubt_checked_ms));
}

static void follow_doubt(struct lock_client *client, int64_t now)
{
	int64_t safe_until = session_safe_until(client->session);
	bool was_in_doubt = now >= atomic_load(&client->safe_until_ms);
	atomic_store(&client->safe_until_ms, safe_until);
	if (now >= safe_until)
		client->doubt_is_news |=
			!client->in_doubt || session_next_doubt(client->session, client->doubt_checked_ms) <= now;
	client->in_doubt = now >= safe_until;
	client->doubt_checked_ms = now;
	if (was_in_doubt && client->hooks.standing_changed)
		client->hooks.standing_changed(client->hooks.context);
}

/* Wakes all that have work but one, which it returns for the caller to signal; or NULL. */
static struct worker *wake_lanes(struct lock_client *client)
{
	struct worker *left = NULL;
	for (unsigned link = 0; link < session_link_count(client->session); link++) {
		for (enum lane lane = 0; lane < LANE_COUNT; lane++) {
			struct worker *worker = &client->lanes[link][lane].worker;
			int64_t due = session_request_due(client->session, link, lane);
			if (due < worker->wakes_ms && !left) {
				worker->wakes_ms = 0;
				left = worker;
			} else if (due < worker->wakes_ms) {
				worker_wake(worker);
			} else if (due != NEVER && !worker->started) {
				worker_wake(&client->timer);
			}
		}
	}
	return left;
}

/* Returns as wake_lanes does. */
static struct worker *settle(struct lock_client *client, int64_t now)
{
	follow_doubt(client, now);
	client->change_sendings = session_change_sendings(client->session);
	struct worker *lane = wake_lanes(client);
	if (timer_due(client) < client->timer.wakes_ms)
		worker_wake(&client->timer);
	if (client->doubt_is_news)
		worker_wake(&client->publisher);
	if (client->watchers)
		pthread_cond_broadcast(&client->progress);
	return lane;
}

void client_settle(struct lock_client *client, int64_t now)
{
	struct worker *lane = settle(client, now);
	if (lane)
		pthread_cond_signal(&lane->wake);
}

/* A lane's thread is woken last. It then finds the mutex free, and perhaps the caller's next op to send as well. */
void client_deliver_and_unlock(struct lock_client *client, int64_t now, struct own_call *own)
{
	struct worker *lane = settle(client, now);
	TAILQ_HEAD(, lock_call) finished = TAILQ_HEAD_INITIALIZER(finished);
	for (struct lock_call *call; (call = session_next_finished(client->session));) {
		if (own && call->state.serial == own->serial && !lane)
			own->result = call->result;
		else
			TAILQ_INSERT_TAIL(&finished, call, state.by_stage);
	}
	pthread_mutex_unlock(&client->mutex);
	for (struct lock_call *call = TAILQ_FIRST(&finished), *next; call; call = next) {
		next = TAILQ_NEXT(call, state.by_stage);
		call->done(call);
	}
	if (lane)
		pthread_cond_signal(&lane->wake);
}

/* One warning for each outage of each server. A single failure is only a dropped connection. */
static void note_failure(struct lock_client *client, const struct ticket *ticket, int result, const char *error)
{
	if (client->last_failure != -EACCES || result == -EACCES) {
		client->last_failure = result;
		(void)snprintf(client->last_error, sizeof client->last_error, "%s", error);
	}
	struct link_health *health = &client->health[ticket->link];
	if (health->server != ticket->server)
		*health = (struct link_health){ .server = ticket->server };
	(void)snprintf(health->error, sizeof health->error, "%s", error);
	if (!ticket->link || !client->was_connected || client->stopping || ++health->failures != 2)
		return;
	client->was_away = true;
	log_warning("lock calls wait for the lock server: %s", error);
}

static void note_reply(struct lock_client *client, const struct ticket *ticket, const struct reply *reply)
{
	client->health[ticket->link].error[0] = '\0';
	if (reply->status == STATUS_OK) {
		client->health[ticket->link].failures = 0;
	} else if (reply->status == STATUS_RETRY || reply->status == STATUS_REFUSED) {
		char error[ERROR_BYTES];
		bool refused = reply->status == STATUS_REFUSED;
		(void)snprintf(error, sizeof error, "the lock server at %.70s %s: %.400s", ticket->address,
			       refused ? "refuses this mount" : "is not ready", reply->reason ? reply->reason : "");
		if (refused && reply->service != client->config->service && client->was_connected &&
		    client->foreign_service != reply->service)
			log_error("%s; if its state was lost, restart it with an empty state directory and --adopt "
				  "%016" PRIx64,
				  error, client->config->service);
		if (refused)
			client->foreign_service = reply->service;
		note_failure(client, ticket, refused ? -EACCES : -EAGAIN, error);
	}
}

/* Another latchd may have the address that the server's name has left. */
static bool may_be_from_stranger(const struct ticket *ticket, const struct reply *reply)
{
	return reply->status == STATUS_REFUSED || !reply->server || (ticket->server && reply->server != ticket->server);
}

int64_t client_round_trip(struct lock_client *client, unsigned link, enum lane lane, int64_t now)
{
	struct request request;
	struct ticket ticket;
	if (client->stopping || !session_next_request(client->session, link, lane, now, &request, &ticket))
		return now;
	struct transport **kept = &client->lanes[link][lane].transport;
	if (!*kept)
		*kept = transport_new(client->transport);
	struct transport *transport = *kept;
	size_t length = 0;
	char *body = wire_encode_request(&request, &length);
	client_deliver_and_unlock(client, now, NULL);

	char error[ERROR_BYTES];
	struct reply *reply = NULL;
	int64_t sent_us = clock_awake_us();
	int result = exchange_post(transport, ticket.address, body, length, ticket.timeout_ms, &reply, error);
	ticket.took_us = clock_awake_us() - sent_us;
	free(body);
	if (result >= 0 && may_be_from_stranger(&ticket, reply))
		transport_note_stranger(transport);

	pthread_mutex_lock(&client->mutex);
	now = clock_now_ms();
	if (result < 0) {
		note_failure(client, &ticket, result, error);
		if (result == -EACCES)
			session_on_denial(client->session, &ticket, now);
		else
			session_on_failure(client->session, &ticket, now);
	} else {
		note_reply(client, &ticket, reply);
		session_on_reply(client->session, &ticket, reply, now);
		wire_free_reply(reply);
	}
	return now;
}

static void *run_lane(void *argument)
{
	struct lane_worker *self = argument;
	struct lock_client *client = self->client;
	pthread_mutex_lock(&client->mutex);
	while (!client->stopping) {
		int64_t now = clock_now_ms(), due = session_request_due(client->session, self->link, self->lane);
		if (now < due) {
			worker_sleep(client, &self->worker, due);
			continue;
		}
		client_deliver_and_unlock(client, client_round_trip(client, self->link, self->lane, now), NULL);
		pthread_mutex_lock(&client->mutex);
	}
	pthread_mutex_unlock(&client->mutex);
	return NULL;
}

static int worker_start(struct worker *worker, void *(*run)(void *argument), void *argument, const char *name)
{
	int result = client_condition_init(&worker->wake);
	if (result < 0)
		return result;
	result = -pthread_create(&worker->thread, NULL, run, argument);
	worker->started = worker->has_condition = result == 0;
	if (worker->started)
		pthread_setname_np(worker->thread, name);
	else
		pthread_cond_destroy(&worker->wake);
	return result;
}

/* Only the timer starts lanes, as a thread inherits the user that its parent is acting for. */
static bool start_lanes(struct lock_client *client)
{
	bool all = true;
	for (unsigned link = 0; link < session_link_count(client->session); link++) {
		for (enum lane lane = 0; lane < LANE_COUNT; lane++) {
			struct lane_worker *self = &client->lanes[link][lane];
			if (self->worker.started || session_request_due(client->session, link, lane) == NEVER)
				continue;
			self->client = client;
			self->link = link;
			self->lane = lane;
			int result = worker_start(&self->worker, run_lane, self,
						  lane == LANE_OPS ? "lock-ops" : "lock-park");
			if (result < 0)
				log_error("cannot start a thread for the lock server: %s", strerror(-result));
			all &= result == 0;
		}
	}
	return all;
}

static void *run_timer(void *argument)
{
	struct lock_client *client = argument;
	pthread_mutex_lock(&client->mutex);
	while (!client->stopping) {
		int64_t now = clock_now_ms();
		client->has_undelivered = false;
		session_tick(client->session, now);
		client_deliver_and_unlock(client, now, NULL);
		pthread_mutex_lock(&client->mutex);
		int64_t retry_ms = client->stopping || start_lanes(client) ? NEVER : now + RECONNECT_MS;
		if (!client->has_undelivered)
			worker_sleep(client, &client->timer, earlier(timer_due(client), retry_ms));
	}
	pthread_mutex_unlock(&client->mutex);
	return NULL;
}

static void publish_for_doubt(struct lock_client *client)
{
	client->doubt_is_news = false;
	pthread_mutex_unlock(&client->mutex);
	if (client->hooks.entered_doubt)
		client->hooks.entered_doubt(client->hooks.context);
	pthread_mutex_lock(&client->mutex);
}

static void *run_publisher(void *argument)
{
	struct lock_client *client = argument;
	pthread_mutex_lock(&client->mutex);
	while (!client->stopping) {
		if (client->doubt_is_news)
			publish_for_doubt(client);
		else
			worker_sleep(client, &client->publisher, NEVER);
	}
	pthread_mutex_unlock(&client->mutex);
	return NULL;
}

int client_condition_init(pthread_cond_t *condition)
{
	pthread_condattr_t attributes;
	int error = pthread_condattr_init(&attributes);
	if (error)
		return -error;
	error = pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
	if (!error)
		error = pthread_cond_init(condition, &attributes);
	pthread_condattr_destroy(&attributes);
	return -error;
}

int threads_start(struct lock_client *client)
{
	pthread_mutex_lock(&client->mutex);
	int result = worker_start(&client->publisher, run_publisher, client, "lock-publish");
	if (result == 0)
		result = worker_start(&client->timer, run_timer, client, "lock-timer");
	pthread_mutex_unlock(&client->mutex);
	return result;
}

static void worker_join(struct lock_client *client, struct worker *worker)
{
	if (!worker->started)
		return;
	worker_wake(worker);
	pthread_mutex_unlock(&client->mutex);
	pthread_join(worker->thread, NULL);
	pthread_mutex_lock(&client->mutex);
	worker->started = false;
}

void threads_stop(struct lock_client *client)
{
	pthread_mutex_lock(&client->mutex);
	client->stopping = true;
	worker_join(client, &client->timer);
	for (unsigned link = 0; link < LINK_COUNT; link++) {
		for (enum lane lane = 0; lane < LANE_COUNT; lane++) {
			struct lane_worker *each = &client->lanes[link][lane];
			if (each->transport)
				transport_abort(each->transport);
			worker_join(client, &each->worker);
		}
	}
	worker_join(client, &client->publisher);
	pthread_mutex_unlock(&client->mutex);
}

static void worker_done(struct worker *worker)
{
	if (worker->has_condition)
		pthread_cond_destroy(&worker->wake);
}

void threads_done(struct lock_client *client)
{
	worker_done(&client->timer);
	worker_done(&client->publisher);
	for (unsigned link = 0; link < LINK_COUNT; link++)
		for (enum lane lane = 0; lane < LANE_COUNT; lane++)
			worker_done(&client->lanes[link][lane].worker);
}
