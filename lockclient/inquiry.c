#include "lockclient/inquiry.h"

#include "lockclient/internal.h"
#include "support/clock.h"
#include "support/id.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

enum { HTTP_NOT_FOUND = 404, HTTP_GONE = 410, POLL_MS = 5, ANSWERS_PATIENCE_MS = 1000 };

struct inquiry {
	struct lock_client *client;
	const char *key;
	struct transport *transport;
	char address[LIMIT_LABEL_BYTES + 1];
	int64_t deadline_ms;
};

/* Takes over `arguments`, which may be NULL. -EAGAIN stands for any failure that may pass. */
static int post(struct inquiry *inquiry, const char *route, json_t *arguments, json_t **ret_reply)
{
	char *body = arguments ? json_dumps(arguments, JSON_COMPACT) : NULL;
	json_decref(arguments);
	if (!body || !inquiry->transport) {
		free(body);
		return -ENOMEM;
	}
	struct transport_request request = {
		.address = inquiry->address,
		.path = route,
		.body = body,
		.length = strlen(body),
		.timeout_ms = later(inquiry->deadline_ms - clock_now_ms(), 1),
	};
	struct transport_reply reply;
	int r = transport_post(inquiry->transport, &request, &reply);
	free(body);
	if (r == -EPROTO && reply.status == HTTP_NOT_FOUND)
		return -EOPNOTSUPP;
	if (r == -EPROTO && reply.status == HTTP_GONE)
		return -EOVERFLOW;
	if (r < 0)
		return r == -ENOMEM ? r : -EAGAIN;
	*ret_reply = json_loadb(reply.body, reply.length, 0, NULL);
	return *ret_reply ? 0 : -EAGAIN;
}

static bool find_server(struct inquiry *inquiry)
{
	pthread_mutex_lock(&inquiry->client->mutex);
	bool has_one = session_server_of(inquiry->client->session, inquiry->key, inquiry->address);
	pthread_mutex_unlock(&inquiry->client->mutex);
	return has_one;
}

/* Repeats `ask` for as long as it gives -EAGAIN. */
static int inquire(struct lock_client *client, const char *key, int (*ask)(struct inquiry *, void *), void *result)
{
	struct inquiry inquiry = { .client = client,
				   .key = key,
				   .deadline_ms = clock_now_ms() + client->config->timeout_ms };
	int r;
	while ((r = ask(&inquiry, result)) == -EAGAIN && clock_now_ms() < inquiry.deadline_ms)
		usleep(RECONNECT_MS * 1000);
	return r == -EAGAIN ? -ENOLCK : r;
}

static json_int_t number_in(const json_t *reply, const char *field)
{
	return json_integer_value(json_object_get(reply, field));
}

/* Until then a listing waits for other mounts, which leaves it time to be made without them. */
static int64_t end_of_patience(const struct inquiry *inquiry)
{
	int64_t now_ms = clock_now_ms();
	return now_ms + earlier(ANSWERS_PATIENCE_MS, (inquiry->deadline_ms - now_ms) / 3);
}

/* The server learns of the locks under a delegation when it comes back. One that does not is listed itself. */
static int recall(struct inquiry *inquiry)
{
	for (int64_t until_ms = end_of_patience(inquiry);; usleep(POLL_MS * 1000)) {
		json_auto_t *issued = NULL, *reply = NULL;
		int r = post(inquiry, "/v1/ticket", json_object(), &issued);
		if (r < 0)
			return r;
		const char *ticket = json_string_value(json_object_get(issued, "ticket"));
		r = post(inquiry, "/v1/recall", json_pack("{ss* ss}", "ticket", ticket, "key", inquiry->key), &reply);
		if (r < 0 || number_in(reply, "delegations") == 0 || clock_now_ms() >= until_ms)
			return r;
	}
}

static int describe(struct inquiry *inquiry)
{
	json_t *arguments = json_pack("{ss}", "key", inquiry->key);
	for (int64_t until_ms = end_of_patience(inquiry);; usleep(POLL_MS * 1000)) {
		json_auto_t *reply = NULL;
		int r = post(inquiry, "/v1/describe", arguments, &reply);
		if (r < 0)
			return r == -EOPNOTSUPP ? 0 : r;
		if (number_in(reply, "unanswered") == 0 || clock_now_ms() >= until_ms)
			return 0;
		arguments = json_pack("{sI}", "question", number_in(reply, "question"));
	}
}

static int list(struct inquiry *inquiry, json_t **ret_page)
{
	int r = find_server(inquiry) ? recall(inquiry) : -EAGAIN;
	if (r < 0)
		return r;
	r = describe(inquiry);
	if (r < 0)
		return r;
	return post(inquiry, "/v1/locks", json_pack("{ss}", "key", inquiry->key), ret_page);
}

static int ask_for_listing(struct inquiry *inquiry, void *ret_page)
{
	inquiry->transport = transport_new(inquiry->client->transport);
	int r = list(inquiry, ret_page);
	transport_free(inquiry->transport);
	return r;
}

int lock_client_list(struct lock_client *client, const char *key, json_t **ret_page)
{
	return inquire(client, key, ask_for_listing, ret_page);
}

static int check_grant(struct lock_client *client, const char *key, struct fencing_token *token)
{
	pthread_mutex_lock(&client->mutex);
	int r = session_fencing_token(client->session, key, clock_now_ms(), token);
	pthread_mutex_unlock(&client->mutex);
	return r;
}

/* Needs the mutex. */
static struct fencing_transport *find_free_transport(struct lock_client *client)
{
	for (size_t i = 0; i < FENCING_TRANSPORTS; i++)
		if (!client->fencing[i].is_taken)
			return &client->fencing[i];
	return NULL;
}

/* A program may ask with every lock, and a connection for each would use up the host's ports. */
static int post_for_token(struct inquiry *inquiry, json_t **ret_reply)
{
	struct lock_client *client = inquiry->client;
	struct timespec deadline = clock_deadline(CLOCK_MONOTONIC, later(inquiry->deadline_ms - clock_now_ms(), 0));
	struct fencing_transport *kept;
	pthread_mutex_lock(&client->mutex);
	while (!(kept = find_free_transport(client)) &&
	       pthread_cond_clockwait(&client->fencing_freed, &client->mutex, CLOCK_MONOTONIC, &deadline) == 0)
		;
	if (kept)
		kept->is_taken = true;
	pthread_mutex_unlock(&client->mutex);
	if (!kept)
		return -EAGAIN;

	if (!kept->transport)
		kept->transport = transport_new(client->transport);
	inquiry->transport = kept->transport;
	int r = post(inquiry, "/v1/fencing-token", json_pack("{ss}", "key", inquiry->key), ret_reply);

	pthread_mutex_lock(&client->mutex);
	kept->is_taken = false;
	pthread_cond_signal(&client->fencing_freed);
	pthread_mutex_unlock(&client->mutex);
	return r;
}

static int ask_for_token(struct inquiry *inquiry, void *result)
{
	struct fencing_token *token = result;
	int r = check_grant(inquiry->client, inquiry->key, token);
	if (r < 0 || token->value)
		return r;
	if (!find_server(inquiry))
		return -EAGAIN;
	json_auto_t *reply = NULL;
	r = post_for_token(inquiry, &reply);
	if (r < 0)
		return r;
	const char *text = json_string_value(json_object_get(reply, "token"));
	if (!text || !id_parse(text, &token->value))
		return -EAGAIN;
	r = check_grant(inquiry->client, inquiry->key, token);
	return r == 0 && !token->value ? -EAGAIN : r;
}

int lock_client_fencing_token(struct lock_client *client, const char *key, uint64_t *ret_value)
{
	struct fencing_token token = { 0 };
	int r = inquire(client, key, ask_for_token, &token);
	*ret_value = token.value;
	return r;
}
