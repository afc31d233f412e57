#include "tests/unit/session_rig.h"

#include "core/key.h"
#include "tests/unit/unit.h"

static const char *const address = "server";

struct script script;

static void new_identity(void *context, uint64_t *ret_session, uint8_t ret_proof[PROOF_BYTES])
{
	*ret_session = ++script.identities;
}

static void on_lost(void *context, const struct held_lock *held, const char *cause)
{
	script.lost++;
}

static int admit(void *context, struct lock_call *call)
{
	return script.is_stale ? GRANT_NEEDS_REFRESH : 0;
}

static int start_publish(void *context, const char *key)
{
	script.publishes++;
	return 0;
}

static void on_token_recalled(void *context, uint64_t handle)
{
	script.recalled_handle = handle;
}

static void on_unordered(void *context, const char *key, const char *path, const char *host)
{
	script.warning = (struct event){ .key = key, .host = host, .path = path };
}

static uint32_t random_below(void *context, uint32_t bound)
{
	return 0;
}

static uint64_t wall_clock_us(void *context)
{
	return 1000 * script.now;
}

struct request next_request(struct ticket *ret_ticket)
{
	struct request request = { 0 };
	*ret_ticket = (struct ticket){ 0 };
	for (unsigned link = session_link_count(script.session); link--;)
		for (enum lane lane = 0; lane < LANE_COUNT; lane++)
			if (session_next_request(script.session, link, lane, script.now, &request, ret_ticket))
				return request;
	fail_msg("the session has nothing to send");
	return request;
}

void answer(enum reply_status status, struct event *event)
{
	struct ticket ticket;
	struct request request = next_request(&ticket);
	struct reply reply = { .status = status,
			       .service = 1,
			       .server = script.server,
			       .epoch = script.server,
			       .lease_ms = LEASE_MS,
			       .clock = 1,
			       .member_count = 1,
			       .members = &(struct member){ script.server, "" },
			       .features = script.server_features,
			       .slots = ALL_SLOTS,
			       .applied = request.op_count ? request.first_op + request.op_count - 1 : 0,
			       .first_event = script.events + 1,
			       .event_count = event != NULL,
			       .events = event };
	if (event)
		event->call = reply.applied;
	script.events += reply.event_count;
	session_on_reply(script.session, &ticket, &reply, script.now);
}

void meet_next_server(void)
{
	script.server++;
	script.events = 0;
	answer(STATUS_ELSEWHERE, NULL);
}

void offer_slots(void)
{
	answer(STATUS_OK, &(struct event){ .kind = EVENT_OFFER, .slots = ALL_SLOTS, .epoch = script.server });
}

void take(const char *key, enum lock_class class)
{
	struct lock_call call = { .key = key,
				  .lock = { .owner = 1, .range = WHOLE_FILE, .class = class, .mode = MODE_WRITE },
				  .handle = 1 };
	assert_int_equal(session_submit(script.session, &call, script.now), CALL_PENDING);
	answer(STATUS_OK, &(struct event){ .kind = EVENT_GRANTED, .key = key });
	assert_ptr_equal(session_next_finished(script.session), &call);
	assert_int_equal(call.result, 0);
}

void start_with_a_lock(void)
{
	static const struct session_config config = { .servers = &address,
						      .server_count = 1,
						      .timeout_ms = TIMEOUT_MS };
	static const struct session_hooks hooks = {
		.new_identity = new_identity,
		.random_below = random_below,
		.wall_clock_us = wall_clock_us,
		.lost = on_lost,
		.admit = admit,
		.start_publish = start_publish,
		.token_recalled = on_token_recalled,
		.unordered = on_unordered,
	};
	script = (struct script){ .config = config, .now = 1, .server_features = ALL_FEATURES };
	script.session = session_new(&script.config, &hooks, script.now);
	assert_non_null(script.session);
	meet_next_server();
	offer_slots();
	take(LOCKED_KEY, CLASS_FCNTL);
}

void pass(int64_t ms)
{
	script.now += ms;
	session_tick(script.session, script.now);
}

struct lock_call call_on(const char *key, enum call_action action, enum lock_class class)
{
	return (struct lock_call){ .action = action,
				   .key = key,
				   .lock = { .owner = 2, .range = WHOLE_FILE, .class = class, .mode = MODE_WRITE },
				   .handle = 2 };
}

void submit(struct lock_call *call)
{
	assert_int_equal(session_submit(script.session, call, script.now), CALL_PENDING);
}

void assert_finished(const struct lock_call *call, int result)
{
	assert_ptr_equal(session_next_finished(script.session), call);
	assert_int_equal(call->result, result);
}
