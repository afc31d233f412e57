#include "tests/bench/speaker.h"

#include "core/wire.h"
#include "lockclient/http/transport.h"

#include <err.h>
#include <sodium.h>
#include <stdlib.h>

enum { TIMEOUT_MS = 60000, JOIN_TRIES = 100 };

static char *encode(struct speaker *speaker, size_t *ret_length)
{
	speaker->request.serial++;
	char *body = wire_encode_request(&speaker->request, ret_length);
	if (!body)
		errx(1, "out of memory");
	return body;
}

static struct reply *decode(const char *body, size_t length)
{
	char error[WIRE_ERROR_BYTES];
	struct reply *reply;
	if (wire_decode_reply(body, length, &reply, error) < 0)
		errx(1, "%s", error);
	return reply;
}

/* Frees `body`. */
static void post(struct speaker *speaker, char *body, size_t length, struct transport_reply *ret_answer)
{
	struct transport_request request = { speaker->address, WIRE_EXCHANGE_PATH, body, length, TIMEOUT_MS, NULL };
	if (transport_post(speaker->transport, &request, ret_answer) < 0)
		errx(1, "%s", ret_answer->error);
	free(body);
}

static struct reply *exchange(struct speaker *speaker)
{
	size_t length;
	struct transport_reply answer;
	char *body = encode(speaker, &length);
	post(speaker, body, length, &answer);
	return decode(answer.body, answer.length);
}

static void take_events(struct speaker *speaker, const struct reply *reply)
{
	for (const struct event *event = reply->events; event < reply->events + reply->event_count; event++) {
		if (event->kind == EVENT_GRANTED)
			speaker->grants++;
		else if (event->kind == EVENT_OFFER)
			speaker->claim = (struct op){ OP_CLAIM, .slots = event->slots, .epoch = event->epoch };
		else
			errx(1, "the server sent event %d", event->kind);
	}
	speaker->request.seen += reply->event_count;
}

char *speaker_encode(struct speaker *speaker, const struct op *ops, size_t count, int64_t park_ms, size_t *ret_length)
{
	struct request *request = &speaker->request;
	request->ops = ops;
	request->op_count = count;
	request->park_ms = park_ms;
	return encode(speaker, ret_length);
}

void speaker_take_reply(struct speaker *speaker, size_t op_count, const char *body, size_t length)
{
	struct request *request = &speaker->request;
	struct reply *reply = decode(body, length);
	request->first_op += op_count;
	if (reply->status != STATUS_OK || reply->applied != request->first_op - 1)
		errx(1, "the server did not serve a request: %s", reply->reason ? reply->reason : "ops were left");
	take_events(speaker, reply);
	wire_free_reply(reply);
}

void speaker_send(struct speaker *speaker, const struct op *ops, size_t count, int64_t park_ms)
{
	size_t length;
	struct transport_reply answer;
	char *body = speaker_encode(speaker, ops, count, park_ms, &length);
	post(speaker, body, length, &answer);
	speaker_take_reply(speaker, count, answer.body, answer.length);
}

static bool try_to_join(struct speaker *speaker)
{
	struct request *request = &speaker->request;
	struct reply *reply = exchange(speaker);
	bool joined = reply->status == STATUS_OK;
	request->service = reply->service;
	request->server = reply->server;
	request->epoch = reply->epoch;
	request->join = joined ? 0 : reply->clock;
	take_events(speaker, reply);
	wire_free_reply(reply);
	return joined;
}

void speaker_join(struct speaker *speaker, const char *address)
{
	static const struct transport_config config;
	*speaker = (struct speaker){ address, transport_new(&config), .request.first_op = 1 };
	if (!speaker->transport)
		errx(1, "out of memory or descriptors");
	struct request *request = &speaker->request;
	randombytes_buf(request->proof, sizeof request->proof);
	request->session = wire_session_of(request->proof);
	request->introduction.host = "loadgen";
	for (int tries = 0; !try_to_join(speaker); tries++)
		if (tries == JOIN_TRIES)
			errx(1, "%s does not accept a session", address);
	request->introduction.host = NULL;
	struct op claim[] = { speaker->claim, speaker->claim };
	claim[1].kind = OP_CLAIMED;
	speaker_send(speaker, claim, 2, 0);
}

void speaker_leave(struct speaker *speaker)
{
	speaker->request.ops = &(struct op){ .kind = OP_CLOSE };
	speaker->request.op_count = 1;
	wire_free_reply(exchange(speaker));
	speaker->request.ops = NULL;
	transport_free(speaker->transport);
}
