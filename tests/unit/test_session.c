/* Exact times, and histories that the simulation found but meets too seldom to guard in a short run. */
#include "core/key.h"
#include "core/timing.h"
#include "tests/unit/allocation.h"
#include "tests/unit/session_rig.h"
#include "tests/unit/unit.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

/* An adopting server may list the session unheard, and the one after it then takes the entry on trust. */
static void a_lapse_costs_the_lock_once_the_roster_was_lost(void **state)
{
	for (int variant = 0; variant < 4; variant++) {
		bool roster_lost = variant & 1, lapses = variant & 2;
		start_with_a_lock();
		meet_next_server();
		answer(roster_lost ? STATUS_STRANGER : STATUS_RETRY, NULL);
		script.now += lapses ? 2 * LEASE_MS : LEASE_MS / 2;
		meet_next_server();
		offer_slots();
		assert_int_equal(script.lost, roster_lost && lapses);
		session_free(script.session);
	}
}

/* As on a slow link, or at a server so busy that it answers only keepalives in time. */
static void ops_that_never_get_through_do_not_stop_the_keepalive(void **state)
{
	start_with_a_lock();
	struct lock_call call = { .key = "v:path:/y",
				  .lock = { .owner = 1, .range = WHOLE_FILE, .class = CLASS_FCNTL, .mode = MODE_WRITE },
				  .handle = 2 };
	assert_int_equal(session_submit(script.session, &call, script.now), CALL_PENDING);
	for (bool outage = true; script.now < 3 * LEASE_MS; script.now += LEASE_MS / 10, outage = false) {
		struct ticket tickets[LANE_COUNT];
		struct request request;
		assert_true(session_next_request(script.session, 1, LANE_OPS, script.now, &request, tickets));
		assert_int_not_equal(request.op_count, 0);
		bool parks = session_next_request(script.session, 1, LANE_PARK, script.now, &request, tickets + 1);
		struct reply renewal = {
			.status = STATUS_OK, .service = 1, .server = 1, .lease_ms = LEASE_MS, .slots = ALL_SLOTS
		};
		session_on_failure(script.session, tickets, script.now);
		if (parks && outage)
			session_on_failure(script.session, tickets + 1, script.now);
		else if (parks)
			session_on_reply(script.session, tickets + 1, &renewal, script.now);
		assert_true(script.now < session_safe_until(script.session));
	}
	session_free(script.session);
}

static bool asserts_a_lock_on(const char *key)
{
	struct ticket ticket;
	struct request request = next_request(&ticket);
	for (const struct op *op = request.ops; op < request.ops + request.op_count; op++)
		if (op->kind == OP_ASSERT && op->lock.mode && strcmp(op->key, key) == 0)
			return true;
	return false;
}

static void a_moved_lock_is_asserted_or_lost_before_the_guards_go(void **state)
{
	for (long spared = 0; spared == 0 || allocations.failed; spared++) {
		start_with_a_lock();
		take("v:path:/d", CLASS_TREE);
		take("v:path:/e", CLASS_TREE);
		allocations_fail_after(spared, false);
		session_move(script.session, "v:path:/d", "v:path:/e", true, script.now);
		allocations_succeed();
		assert_true(script.lost ? allocations.failed : asserts_a_lock_on("v:path:/e/x"));
		session_free(script.session);
		assert_int_equal(allocations.live, 0);
	}
}

static void guards_are_taken_in_one_order_that_keeps_directories_whole(void **state)
{
	static const char *const sorted[] = { "v:path:/a-b", "v:path:/a", "v:path:/a0/x", "v:path:/b" };
	start_with_a_lock();
	for (size_t i = 0; i < 3; i++) {
		for (size_t from = 0; from < 2; from++) {
			const char *keys[2];
			assert_int_equal(session_keys_to_guard(script.session, sorted[i + from], sorted[i + !from],
							       true, true, keys),
					 2);
			assert_string_equal(keys[0], sorted[i]);
		}
	}
	session_free(script.session);
}

static void a_hung_publish_holds_up_no_other_recall(void **state)
{
	static const char *const keys[] = { "v:path:/hung", "v:path:/other" };
	start_with_a_lock();
	for (size_t i = 0; i < 2; i++) {
		struct lock_call lock = call_on(keys[i], CALL_LOCK, CLASS_FCNTL);
		struct lock_call unlock = call_on(keys[i], CALL_UNLOCK, CLASS_FCNTL);
		submit(&lock);
		answer(STATUS_OK, &(struct event){ .kind = EVENT_GRANTED, .key = keys[i], .delegation = MODE_WRITE });
		assert_finished(&lock, 0);
		unlock.published = PUBLISHED_DESCRIPTORS;
		submit(&unlock);
		assert_finished(&unlock, 0);
		answer(STATUS_OK, &(struct event){ .kind = EVENT_RECALL, .key = keys[i] });
	}
	assert_int_equal(script.publishes, 2);
	session_published(script.session, keys[1], script.now);
	struct ticket ticket;
	struct request request = next_request(&ticket);
	assert_int_equal(request.op_count, 1);
	assert_string_equal(request.ops[0].key, keys[1]);
	session_free(script.session);
}

/* Its first unlock waits for a server that has fallen silent, though no request has failed yet. */
static void a_rename_waits_for_an_absent_server_only_once(void **state)
{
	start_with_a_lock();
	take("v:path:/a", CLASS_NAME);
	take("v:path:/b", CLASS_NAME);
	struct lock_call first = call_on("v:path:/a", CALL_UNLOCK, CLASS_NAME);
	struct lock_call second = call_on("v:path:/b", CALL_UNLOCK, CLASS_NAME);
	struct lock_call next_guard = call_on("v:path:/c", CALL_LOCK, CLASS_NAME);
	first.lock.owner = second.lock.owner = 1;
	submit(&first);
	struct ticket ticket;
	next_request(&ticket);
	pass(TIMEOUT_MS - 1);
	assert_null(session_next_finished(script.session));
	pass(1);
	assert_finished(&first, 0);
	submit(&second);
	assert_finished(&second, 0);
	submit(&next_guard);
	assert_finished(&next_guard, -ENOLCK);
	session_free(script.session);
}

static void a_caller_makes_no_round_trip_that_could_outlast_its_deadline(void **state)
{
	start_with_a_lock();
	struct lock_call call = call_on("v:path:/y", CALL_LOCK, CLASS_FCNTL);
	submit(&call);
	assert_int_equal(session_call_link(&call, script.now), 1);
	assert_int_equal(session_call_link(&call, script.now + TIMEOUT_MS - patience_ms(LEASE_MS) + 1), 0);
	session_free(script.session);
}

static void a_wait_under_a_timer_gets_more_time_for_its_next_refresh(void **state)
{
	static const char key[] = "v:path:/y";
	start_with_a_lock();
	script.is_stale = true;
	struct lock_call call = call_on(key, CALL_LOCK, CLASS_FCNTL);
	call.blocking = true;
	struct lock_call restarted = call;
	submit(&call);
	answer(STATUS_OK, &(struct event){ .kind = EVENT_GRANTED, .key = key, .stale = true });
	session_cancel(script.session, &call, -EINTR, script.now);
	pass(INTERRUPT_GRACE_MS);
	assert_finished(&call, -EINTR);
	answer(STATUS_OK, NULL);

	submit(&restarted);
	assert_int_equal(session_request_due(script.session, 1, LANE_OPS), NEVER);
	session_refreshed(script.session, &call, script.now);
	answer(STATUS_OK, &(struct event){ .kind = EVENT_GRANTED, .key = key, .stale = true });
	session_cancel(script.session, &restarted, -EINTR, script.now);
	pass(2 * INTERRUPT_GRACE_MS - 1);
	script.is_stale = false;
	session_refreshed(script.session, &restarted, script.now);
	assert_finished(&restarted, 0);
	session_free(script.session);
}

static void a_signal_ends_a_try_only_if_its_refresh_drags_on(void **state)
{
	static const char key[] = "v:path:/y";
	start_with_a_lock();
	script.config.timeout_ms = 10 * TRY_INTERRUPT_GRACE_MS;
	script.is_stale = true;
	struct lock_call call = call_on(key, CALL_LOCK, CLASS_FCNTL);
	submit(&call);
	session_cancel(script.session, &call, -EINTR, script.now);
	pass(2 * INTERRUPT_GRACE_MS);
	answer(STATUS_OK, &(struct event){ .kind = EVENT_GRANTED, .key = key, .stale = true });
	pass(TRY_INTERRUPT_GRACE_MS - 1);
	assert_null(session_next_finished(script.session));
	pass(1);
	assert_finished(&call, -ENOLCK);
	session_free(script.session);
}

/* Otherwise a try on another host could be refused after the downgrade has returned. */
static void a_signal_does_not_cut_a_downgrade_short(void **state)
{
	static const char key[] = "v:path:/y";
	start_with_a_lock();
	script.config.timeout_ms = 10 * INTERRUPT_GRACE_MS;
	struct lock_call write = call_on(key, CALL_LOCK, CLASS_FCNTL);
	write.lock.mode = MODE_WRITE;
	write.lock.range.last = 9;
	submit(&write);
	answer(STATUS_OK, &(struct event){ .kind = EVENT_GRANTED, .key = key });
	assert_finished(&write, 0);

	struct lock_call read = call_on(key, CALL_LOCK, CLASS_FCNTL);
	read.lock.mode = MODE_READ;
	read.blocking = true;
	read.published = PUBLISHED_ALL;
	submit(&read);
	session_cancel(script.session, &read, -EINTR, script.now);
	answer(STATUS_OK, &(struct event){ .kind = EVENT_GRANTED, .key = key });
	pass(2 * INTERRUPT_GRACE_MS);
	assert_null(session_next_finished(script.session));
	answer(STATUS_OK, NULL);
	assert_finished(&read, 0);
	session_free(script.session);
}

static void take_flock(void)
{
	struct lock_call flock = call_on(LOCKED_KEY, CALL_LOCK, CLASS_FLOCK);
	submit(&flock);
	answer(STATUS_OK, &(struct event){ .kind = EVENT_GRANTED, .key = LOCKED_KEY });
	assert_finished(&flock, 0);
}

/* The close gives up an fcntl lock, so it returns only after a slow round trip. */
static void an_answer_waits_for_a_release_from_when_the_close_returned(void **state)
{
	start_with_a_lock();
	take_flock();
	struct lock_call flush = call_on(LOCKED_KEY, CALL_FLUSH, CLASS_FCNTL);
	flush.lock.owner = 1;
	flush.published = PUBLISHED_ALL;
	submit(&flush);
	pass(2 * CLOSE_GRACE_MS);
	answer(STATUS_OK, NULL);
	assert_finished(&flush, 0);
	answer(STATUS_OK, &(struct event){ .kind = EVENT_QUESTION, .key = LOCKED_KEY, .question = 1 });
	pass(CLOSE_GRACE_MS - 1);
	assert_int_equal(session_request_due(script.session, 1, LANE_OPS), NEVER);
	pass(1);
	struct ticket ticket;
	struct request request = next_request(&ticket);
	assert_int_equal(request.op_count, 1);
	assert_int_equal(request.ops[0].kind, OP_ANSWER);
	session_free(script.session);
}

static void an_assert_says_which_locks_are_going(void **state)
{
	start_with_a_lock();
	take_flock();
	struct lock_call release = call_on(LOCKED_KEY, CALL_RELEASE, CLASS_FCNTL);
	assert_int_equal(session_submit(script.session, &release, script.now), CALL_NEEDS_PUBLISH);
	offer_slots();
	struct ticket ticket;
	struct request request = next_request(&ticket);
	unsigned asserts = 0;
	for (const struct op *op = request.ops; op < request.ops + request.op_count; op++) {
		asserts += op->kind == OP_ASSERT;
		assert_int_equal(op->going, op->lock.class == CLASS_FLOCK);
	}
	assert_int_equal(asserts, 2);
	session_free(script.session);
}

static void take_with_permit(const char *key)
{
	struct lock_call lock = call_on(key, CALL_LOCK, CLASS_FCNTL);
	submit(&lock);
	answer(STATUS_OK, &(struct event){ .kind = EVENT_GRANTED, .key = key, .permit = true });
	assert_finished(&lock, 0);
}

static void an_unlock_returns_early_until_a_question_ends_its_permit(void **state)
{
	static const char key[] = "v:path:/y";
	for (int is_asked = 0; is_asked < 2; is_asked++) {
		start_with_a_lock();
		take_with_permit(key);
		if (is_asked)
			answer(STATUS_OK, &(struct event){ .kind = EVENT_QUESTION, .key = key, .question = 1 });
		struct lock_call unlock = call_on(key, CALL_UNLOCK, CLASS_FCNTL);
		unlock.published = PUBLISHED_ALL;
		submit(&unlock);
		assert_ptr_equal(session_next_finished(script.session), is_asked ? NULL : &unlock);
		assert_true(session_request_due(script.session, 1, LANE_OPS) <= script.now);
		session_free(script.session);
	}
}

/* Answers a request on that link as one of two members, which acknowledges all its ops. */
static void answer_as_member(unsigned link, const struct event *event)
{
	static const struct member members[] = { { 1, "one" }, { 2, "two" } };
	struct ticket ticket;
	struct request request;
	assert_true(session_next_request(script.session, link, LANE_OPS, script.now, &request, &ticket));
	struct reply reply = { .status = STATUS_OK,
			       .service = 1,
			       .server = ticket.server,
			       .epoch = 2,
			       .lease_ms = LEASE_MS,
			       .member_count = 2,
			       .members = members,
			       .features = ALL_FEATURES,
			       .applied = request.op_count ? request.first_op + request.op_count - 1 : 0,
			       .first_event = request.seen + 1,
			       .event_count = event != NULL,
			       .events = event };
	session_on_reply(script.session, &ticket, &reply, script.now);
}

static void a_suspect_wait_follows_its_owners_unlock_at_another_server(void **state)
{
	static const char released[] = "v:hl:1", kept[] = "v:hl:2", wanted[] = "v:hl:3";
	start_with_a_lock();
	take_with_permit(released);
	take_with_permit(kept);
	struct lock_call query = call_on(kept, CALL_QUERY, CLASS_FCNTL);
	submit(&query);
	answer_as_member(1, NULL);
	answer_as_member(2, &(struct event){ .kind = EVENT_OFFER, .slots = SLOT_BIT(key_slot(wanted)), .epoch = 2 });
	answer_as_member(2, NULL);

	struct lock_call unlock = call_on(released, CALL_UNLOCK, CLASS_FCNTL);
	session_cancel(script.session, &query, -EIO, script.now);
	assert_finished(&query, -EIO);
	unlock.published = PUBLISHED_ALL;
	submit(&unlock);
	assert_finished(&unlock, 0);
	struct lock_call wait = call_on(wanted, CALL_LOCK, CLASS_FCNTL);
	wait.blocking = true;
	submit(&wait);
	assert_int_equal(session_request_due(script.session, 2, LANE_OPS), NEVER);
	answer_as_member(1, NULL);
	assert_true(session_request_due(script.session, 2, LANE_OPS) <= script.now);
	session_free(script.session);
}

/* The grant comes on the parked request, with a permit. */
static void take_after_waiting(struct lock_call *lock)
{
	lock->blocking = true;
	submit(lock);
	struct ticket ticket;
	struct request request = next_request(&ticket);
	struct event grant = { .kind = EVENT_GRANTED, .call = request.first_op, .key = lock->key, .permit = true };
	struct reply reply = { .status = STATUS_OK,
			       .service = 1,
			       .server = 1,
			       .lease_ms = LEASE_MS,
			       .features = ALL_FEATURES,
			       .applied = request.first_op };
	session_on_reply(script.session, &ticket, &reply, script.now);
	next_request(&ticket);
	assert_int_equal(ticket.lane, LANE_PARK);
	reply.first_event = ++script.events;
	reply.event_count = 1;
	reply.events = &grant;
	session_on_reply(script.session, &ticket, &reply, script.now);
	assert_finished(lock, 0);
}

static void an_unlock_and_the_next_wait_ride_on_the_park_after_a_grant(void **state)
{
	start_with_a_lock();
	struct lock_call lock = call_on("v:path:/y", CALL_LOCK, CLASS_FCNTL), next = lock;
	struct lock_call unlock = call_on(lock.key, CALL_UNLOCK, CLASS_FCNTL);
	take_after_waiting(&lock);
	assert_int_equal(session_request_due(script.session, 1, LANE_PARK), script.now + PARK_REST_MS);
	unlock.published = PUBLISHED_ALL;
	submit(&unlock);
	next.blocking = true;
	submit(&next);
	struct ticket ticket;
	struct request request = next_request(&ticket);
	assert_int_equal(ticket.lane, LANE_PARK);
	assert_int_equal(request.op_count, 2);
	assert_int_equal(session_request_due(script.session, 1, LANE_OPS), NEVER);

	/* A cancel follows the acknowledgement of its call. */
	session_cancel(script.session, &next, -EINTR, script.now);
	assert_int_equal(next_request(&ticket).op_count, 2);
	session_free(script.session);
}

/* A server would not take such a request for a keepalive, and under overload would make it wait its turn. */
static void no_park_carries_many_ops_or_any_to_an_older_server(void **state)
{
	for (int is_older = 0; is_older < 2; is_older++) {
		start_with_a_lock();
		script.config.withheld_features = is_older ? FEATURE_PERMITS : 0;
		struct lock_call lock = call_on("v:path:/y", CALL_LOCK, CLASS_FCNTL);
		struct lock_call unlock = call_on(lock.key, CALL_UNLOCK, CLASS_FCNTL);
		take_after_waiting(&lock);
		size_t notices = is_older ? 0 : 100;
		for (size_t i = 0; i < notices; i++) {
			char key[32];
			(void)snprintf(key, sizeof key, "v:path:/%zu", i);
			session_note_change(script.session, CHANGE_FILE, key, script.now);
		}
		unlock.published = PUBLISHED_ALL;
		submit(&unlock);
		struct ticket ticket;
		assert_int_equal(next_request(&ticket).op_count, notices + 1);
		assert_int_equal(ticket.lane, LANE_OPS);
		assert_int_equal(next_request(&ticket).op_count, 0);
		assert_int_equal(ticket.lane, LANE_PARK);
		session_free(script.session);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_lapse_costs_the_lock_once_the_roster_was_lost),
		cmocka_unit_test(ops_that_never_get_through_do_not_stop_the_keepalive),
		cmocka_unit_test(a_moved_lock_is_asserted_or_lost_before_the_guards_go),
		cmocka_unit_test(guards_are_taken_in_one_order_that_keeps_directories_whole),
		cmocka_unit_test(a_hung_publish_holds_up_no_other_recall),
		cmocka_unit_test(a_rename_waits_for_an_absent_server_only_once),
		cmocka_unit_test(a_caller_makes_no_round_trip_that_could_outlast_its_deadline),
		cmocka_unit_test(a_wait_under_a_timer_gets_more_time_for_its_next_refresh),
		cmocka_unit_test(a_signal_ends_a_try_only_if_its_refresh_drags_on),
		cmocka_unit_test(a_signal_does_not_cut_a_downgrade_short),
		cmocka_unit_test(an_answer_waits_for_a_release_from_when_the_close_returned),
		cmocka_unit_test(an_assert_says_which_locks_are_going),
		cmocka_unit_test(an_unlock_returns_early_until_a_question_ends_its_permit),
		cmocka_unit_test(a_suspect_wait_follows_its_owners_unlock_at_another_server),
		cmocka_unit_test(an_unlock_and_the_next_wait_ride_on_the_park_after_a_grant),
		cmocka_unit_test(no_park_carries_many_ops_or_any_to_an_older_server),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
