#include "server/self_check.h"

#include "lockclient/http/transport.h"
#include "support/id.h"

#include <assert.h>
#include <errno.h>
#include <jansson.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { TIMEOUT_MS = 5000, RETRY_MS = 1000, COMPLAINT_GAP_MS = 10000 };

struct self_check {
	atomic_bool has_outcome;

	/* The asking thread's while there is one; else the event thread's. */
	struct transport_config config;
	struct transport *transport;
	char *url;
	int result;
	uint64_t ticket;
	char error[ERROR_BYTES];

	/* Event thread only. */
	struct api *api;
	const char *address;
	pthread_t thread;
	bool has_thread;
	int64_t next_try_ms, next_complaint_ms;
};

struct self_check *self_check_new(const struct server_options *options, struct api *api)
{
	assert(api->store && options->store.etcd.advertise);
	struct self_check *check = calloc(1, sizeof *check);
	if (!check)
		return NULL;
	check->api = api;
	check->address = options->store.etcd.advertise;
	/* latchd does not know which authorities the mounts trust. */
	check->config = (struct transport_config){ .keys = api->keys, .any_issuer = true };
	bool implies_https = options->tls_certificate_file && !strstr(check->address, "://");
	if (asprintf(&check->url, "%s%s", implies_https ? "https://" : "", check->address) >= 0)
		return check;
	free(check);
	return NULL;
}

static void end_try(struct self_check *check)
{
	pthread_join(check->thread, NULL);
	check->has_thread = false;
	transport_free(check->transport);
}

void self_check_free(struct self_check *check)
{
	if (!check)
		return;
	if (check->has_thread) {
		transport_abort(check->transport);
		end_try(check);
	}
	free(check->url);
	free(check);
}

static int fetch_ticket(struct self_check *check)
{
	struct transport_request request = {
		.address = check->url,
		.path = "/v1/ticket",
		.body = "{}",
		.length = strlen("{}"),
		.timeout_ms = TIMEOUT_MS,
	};
	struct transport_reply reply;
	int r = transport_post(check->transport, &request, &reply);
	if (r < 0)
		return explain(check->error, r, "%s", reply.error);
	json_auto_t *root = json_loadb(reply.body, reply.length, 0, NULL);
	if (!id_parse(json_string_value(json_object_get(root, "ticket")), &check->ticket))
		return explain(check->error, -EPROTO, "what answers there is not a latchd");
	return 0;
}

static void *ask(void *context)
{
	struct self_check *check = context;
	check->result = fetch_ticket(check);
	atomic_store(&check->has_outcome, true);
	return NULL;
}

/* Each try has a connection of its own, as the last one may lead to another server for as long as it stays open. */
static int begin_try(struct self_check *check)
{
	check->transport = transport_new(&check->config);
	if (!check->transport)
		return explain(check->error, -ENOMEM, "out of memory");
	atomic_store(&check->has_outcome, false);
	int r = -pthread_create(&check->thread, NULL, ask, check);
	if (r < 0) {
		transport_free(check->transport);
		return explain(check->error, r, "cannot start a thread: %s", strerror(-r));
	}
	check->has_thread = true;
	return 0;
}

static int judge_try(struct self_check *check, int64_t now)
{
	if (check->result < 0)
		return check->result;
	if (!ticket_redeem(&check->api->tickets, check->ticket, now))
		return explain(check->error, -EADDRINUSE, "another latchd answers there");
	return 0;
}

static void note_failure(struct self_check *check, int64_t now)
{
	check->next_try_ms = now + RETRY_MS;
	if (now < check->next_complaint_ms)
		return;
	check->next_complaint_ms = now + COMPLAINT_GAP_MS;
	log_warning("not joining the cluster until this member answers at --advertise %s: %s", check->address,
		    check->error);
}

bool self_check_has_passed(struct self_check *check, int64_t now)
{
	if (!check->has_thread) {
		if (now >= check->next_try_ms && begin_try(check) < 0)
			note_failure(check, now);
		return false;
	}
	if (!atomic_load(&check->has_outcome))
		return false;
	end_try(check);
	if (judge_try(check, now) == 0)
		return true;
	note_failure(check, now);
	return false;
}
