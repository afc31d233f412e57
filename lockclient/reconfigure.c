#include "lockclient/reconfigure.h"

#include "core/wire.h"
#include "lockclient/exchange.h"
#include "lockclient/internal.h"
#include "lockclient/session/links.h"
#include "support/clock.h"

#include <assert.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ANSWER_MS = 2000 };

struct answer {
	uint64_t service, server;
	bool is_lone; /* it advertises no address of its own */
};

struct trial {
	struct lock_client *client;
	struct server_change *change;
	struct link_address links[LIMIT_MEMBERS];
	size_t link_count;
	bool is_settled[LIMIT_MEMBERS]; /* asking at that link's address would tell nothing more */
	char silence[ERROR_BYTES];	/* why a server did not answer; a named one, if none did */
};

static void read_answer(const struct reply *reply, struct answer *ret_answer)
{
	*ret_answer = (struct answer){ .service = reply->service, .server = reply->server };
	for (size_t i = 0; i < reply->member_count; i++) {
		const struct member *member = &reply->members[i];
		if (member->server == reply->server)
			ret_answer->is_lone = !member->address || !*member->address;
	}
}

/* The request is from a session that never joins, so the server keeps nothing of it. */
static int ask(const struct transport_config *config, const char *address, struct answer *ret_answer,
	       char error[ERROR_BYTES])
{
	struct request request = { .serial = 1 };
	exchange_new_identity(NULL, &request.session, request.proof);
	size_t length = 0;
	char *body = wire_encode_request(&request, &length);
	struct transport *transport = transport_new(config);
	struct reply *reply = NULL;
	int r = exchange_post(transport, address, body, length, ANSWER_MS, &reply, error);
	transport_free(transport);
	free(body);
	if (r < 0)
		return r;
	read_answer(reply, ret_answer);
	wire_free_reply(reply);
	if (!ret_answer->service)
		return explain(error, -ECONNREFUSED, "the lock server at %.200s is still starting", address);
	return 0;
}

static void settle_links(struct trial *trial, uint64_t server, const char *address)
{
	for (size_t i = 0; i < trial->link_count; i++)
		if (trial->links[i].server == server || strcmp(trial->links[i].address, address) == 0)
			trial->is_settled[i] = true;
}

/* One that is away is no reason to refuse: the others may do. */
static int try_named_server(struct trial *trial, const char *address, char error[ERROR_BYTES])
{
	struct server_change *change = trial->change;
	uint64_t service = trial->client->config->service;
	struct answer answer = { 0 };
	int r = ask(change->transport, address, &answer, error);
	if (r == -EACCES || r == -ENOMEM)
		return r;
	if (r == -ETIMEDOUT) {
		change->has_timed_out = true;
		settle_links(trial, 0, address);
	}
	if (r < 0) {
		memcpy(trial->silence, error, ERROR_BYTES);
		return 0;
	}
	if (answer.service != service)
		return explain(error, -EXDEV,
			       "wrong server: %.200s is lock service %016" PRIx64
			       ", but this volume belongs to %016" PRIx64,
			       address, answer.service, service);
	settle_links(trial, answer.is_lone ? answer.server : 0, address);
	change->is_confirmed = true;
	if (answer.is_lone && !change->lone_server) {
		change->lone_server = answer.server;
		change->lone_address = address;
	}
	return 0;
}

static bool answers_now(const struct trial *trial, const char *address)
{
	char error[ERROR_BYTES];
	struct answer answer = { 0 };
	int r = ask(trial->client->transport, address, &answer, error);
	return r == 0 && answer.service == trial->client->config->service;
}

/* A cluster's members need not be named, and each of them has some of the locks. */
static int try_link(struct trial *trial, const char *address, bool named_are_silent, char error[ERROR_BYTES])
{
	struct server_change *change = trial->change;
	struct answer answer = { 0 };
	int r = ask(change->transport, address, &answer, error);
	if (r == -ETIMEDOUT) {
		change->has_timed_out = true;
		if (!named_are_silent)
			memcpy(trial->silence, error, ERROR_BYTES);
		return 0;
	}
	if (r < 0)
		return r == -ENOMEM || answers_now(trial, address) ? r : 0;
	if (answer.service != trial->client->config->service)
		return 0;
	if (named_are_silent && change->has_other_servers)
		return explain(error, -EHOSTUNREACH,
			       "%.300s; the present server %.70s does answer, so to prepare a move, name both",
			       trial->silence, address);
	change->is_confirmed = true;
	return 0;
}

static int run_trial(struct trial *trial, char error[ERROR_BYTES])
{
	const struct server_change *change = trial->change;
	for (size_t i = 0; i < change->server_count; i++) {
		int r = try_named_server(trial, change->servers[i], error);
		if (r < 0)
			return r;
	}
	bool named_are_silent = !change->is_confirmed;
	for (size_t i = 0; i < trial->link_count; i++) {
		int r = trial->is_settled[i] ? 0 : try_link(trial, trial->links[i].address, named_are_silent, error);
		if (r < 0)
			return r;
	}
	memcpy(error, trial->silence, ERROR_BYTES);
	return 0;
}

int lock_client_try_change(struct lock_client *client, struct server_change *change, char error[ERROR_BYTES])
{
	struct trial *trial = calloc(1, sizeof *trial);
	if (!trial)
		return explain(error, -ENOMEM, "out of memory");
	trial->client = client;
	trial->change = change;
	pthread_mutex_lock(&client->mutex);
	trial->link_count = session_list_links(client->session, trial->links);
	pthread_mutex_unlock(&client->mutex);
	int r = run_trial(trial, error);
	free(trial);
	return r;
}

void lock_client_apply_change(struct lock_client *client, struct session_config *config,
			      const struct server_change *change)
{
	assert(config == client->config);
	pthread_mutex_lock(&client->mutex);
	config->servers = change->servers;
	config->server_count = change->server_count;
	if (change->lone_server) {
		struct link_address to = { .server = change->lone_server };
		(void)snprintf(to.address, sizeof to.address, "%s", change->lone_address);
		session_move_link(client->session, &to);
	}
	session_retry_now(client->session);
	client_settle(client, clock_now_ms());
	pthread_mutex_unlock(&client->mutex);
}
