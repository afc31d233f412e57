#include "tests/bench/speaker.h"

#include "core/wire.h"
#include "lockclient/http/transport.h"

#include <err.h>
#include <sodium.h>
#include <stdlib.h>

enum { TIMEOUT_MS = 60000, JOIN_TRIES = 100 };

static struct reply *exchange(struct speaker *speaker)
{
	speaker->request.serial++;
	struct transport_request post = { speaker->address, WIRE_EXCHANGE_PATH, .timeout_ms = TIMEOUT_MS };
	struct transport_reply answer;
	char error[WIRE_ERROR_BYTES], *body = wire_encode_request(&speaker->request, &post.length);
	if (!body)
		errx(1, "out of memory");
	post.body = body;
	if (transport_post(speaker->transport, &post, &answer) < 0)
		errx(1, "%s", answer.error);
	free(body);
	struct reply *reply;
	if (wire_decode_reply(answer.body, answer.length, &reply, error) < 0)
		errx(1, "%s", error);
	return reply;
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

void speaker_send(struct speaker *speaker, const struct op *ops, size_t count, int64_t park_ms)
{
	struct request *request = &speaker->request;
	request->ops = ops;
	request->op_count = count;
	request->park_ms = park_ms;
	struct reply *reply = exchange(speaker);
	request->first_op += count;
	if (reply->status != STATUS_OK || reply->applied != request->first_op - 1)
		errx(1, "the server did not serve a request: %s", reply->reason ? reply->reason : "ops were left");
	take_events(speaker, reply);
	wire_free_reply(reply);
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
