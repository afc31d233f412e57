/* The search for deadlocks, just after a mount has lost sessions. */
#include "core/timing.h"
#include "tests/unit/session_rig.h"
#include "tests/unit/unit.h"

#include <errno.h>

enum { STRANGER = 99 };

static void await_request(void)
{
	for (;; pass(1))
		for (unsigned link = 0; link < session_link_count(script.session); link++)
			for (enum lane lane = 0; lane < LANE_COUNT; lane++)
				if (session_request_due(script.session, link, lane) <= script.now)
					return;
}

/* Shows a cycle of the wait with one of `partner`, if the session asks for the graph. */
static void serve(const struct lock_call *wait, uint64_t partner)
{
	const struct wait_edge edges[] = {
		{ .session = script.identities,
		  .owner = wait->lock.owner,
		  .blocker_session = partner,
		  .blocker_owner = 5,
		  .stamp = wait->state.stamp },
		{ .session = partner,
		  .owner = 5,
		  .blocker_session = script.identities,
		  .blocker_owner = wait->lock.owner,
		  .stamp = 1 },
	};
	await_request();
	struct ticket ticket;
	struct request request = next_request(&ticket);
	struct event events[2];
	struct reply reply = {
		.status = STATUS_OK,
		.service = 1,
		.server = script.server,
		.epoch = script.server,
		.lease_ms = LEASE_MS,
		.features = ALL_FEATURES,
		.applied = request.op_count ? request.first_op + request.op_count - 1 : 0,
		.first_event = request.seen + 1,
		.events = events,
	};
	if (request.op_count && request.ops[request.op_count - 1].kind == OP_WAITS)
		reply.event_count = 2;
	for (size_t i = 0; i < reply.event_count; i++)
		events[i] = (struct event){ .kind = EVENT_EDGE, .after = reply.applied, .edge = edges[i] };
	session_on_reply(script.session, &ticket, &reply, script.now);
}

static void lose_session(void)
{
	uint64_t lost = script.identities;
	await_request();
	answer(STATUS_LOST, NULL);
	assert_int_equal(script.identities, lost + 1);
	script.events = 0;
	await_request();
	answer(STATUS_ELSEWHERE, NULL);
	await_request();
	offer_slots();
}

static bool is_told_of_deadlock(unsigned losses, uint64_t partner)
{
	start_with_a_lock();
	pass(1);
	struct lock_call wait = call_on("v:path:/y", CALL_LOCK, CLASS_FCNTL);
	wait.lock.owner = 1;
	wait.blocking = true;
	submit(&wait);
	while (losses--)
		lose_session();
	bool has_ended = false;
	for (int step = 0; step < 10 && !has_ended; step++) {
		pass(DEADLOCK_PROBE_MS / 2);
		serve(&wait, partner);
		has_ended = session_next_finished(script.session) != NULL;
	}
	assert_true(!has_ended || wait.result == -EDEADLK);
	session_free(script.session);
	return has_ended;
}

/* A server that has yet to hear of a loss still shows that session's waits, which have moved to the present one. */
static void the_waits_of_no_lost_session_close_a_cycle(void **state)
{
	for (unsigned losses = 1; losses <= 8; losses++)
		for (uint64_t lost = 1; lost <= losses; lost++)
			assert_false(is_told_of_deadlock(losses, lost));
}

static void the_last_eight_are_remembered(void **state)
{
	assert_false(is_told_of_deadlock(11, 4));
	assert_false(is_told_of_deadlock(11, 11));
}

static void a_cycle_with_another_host_is_still_found(void **state)
{
	assert_true(is_told_of_deadlock(2, STRANGER));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_waits_of_no_lost_session_close_a_cycle),
		cmocka_unit_test(the_last_eight_are_remembered),
		cmocka_unit_test(a_cycle_with_another_host_is_still_found),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
