/* A mount's side of tokens and of reports of write-backs, with servers that know them and with older ones. */
#include "core/timing.h"
#include "tests/unit/allocation.h"
#include "tests/unit/session_rig.h"
#include "tests/unit/unit.h"

#include <errno.h>
#include <string.h>

#define KEY "v:path:/db-shm"

static struct lock_call token_call(uint64_t handle)
{
	struct lock_call call = call_on(KEY, CALL_LOCK, CLASS_TOKEN);
	call.handle = call.lock.owner = handle;
	call.lock.onehost = call.lock.coherent = true;
	call.blocking = true;
	return call;
}

static void take_token(enum lock_mode delegation)
{
	struct lock_call call = token_call(7);
	submit(&call);
	answer(STATUS_OK, &(struct event){ .kind = EVENT_GRANTED, .key = KEY, .delegation = delegation });
	assert_finished(&call, 0);
}

/* The last one in the next request, which is never answered. */
static struct op next_op_on_key(void)
{
	struct ticket ticket;
	struct request request = next_request(&ticket);
	struct op found = { 0 };
	for (size_t i = 0; i < request.op_count; i++)
		if (request.ops[i].key && strcmp(request.ops[i].key, KEY) == 0)
			found = request.ops[i];
	assert_non_null(found.key);
	return found;
}

static void meet_server_with(uint64_t features)
{
	script.server_features = features;
	meet_next_server();
	offer_slots();
}

static void assert_is_stand_in(struct lock lock)
{
	assert_int_equal(lock.class, CLASS_FLOCK);
	assert_int_equal(lock.mode, MODE_READ);
	assert_true(lock.onehost);
	assert_false(lock.coherent);
}

static int setup(void **state)
{
	start_with_a_lock();
	return 0;
}

static int teardown(void **state)
{
	session_free(script.session);
	return 0;
}

static void a_token_is_kept_until_it_is_recalled(void **state)
{
	assert_true(session_has_tokens(script.session));
	take_token(MODE_NONE);
	answer(STATUS_OK, &(struct event){ .kind = EVENT_TOKEN_RECALL, .key = LOCKED_KEY });
	answer(STATUS_OK, &(struct event){ .kind = EVENT_TOKEN_RECALL, .key = "v:path:/unknown" });
	assert_int_equal(script.recalled_handle, 0);
	answer(STATUS_OK, &(struct event){ .kind = EVENT_TOKEN_RECALL, .key = KEY });
	assert_int_equal(script.recalled_handle, 7);
}

static void its_refresh_is_left_to_the_mount(void **state)
{
	script.is_stale = true;
	uint64_t before = session_refresh_counter(script.session);
	struct lock_call call = token_call(7);
	submit(&call);
	answer(STATUS_OK, &(struct event){ .kind = EVENT_CHANGE, .change = { .origin = 9, .serial = 1 } });
	struct ticket ticket;
	struct request request = next_request(&ticket);
	struct event grant = { .kind = EVENT_GRANTED, .call = call.state.number, .key = KEY, .stale = true };
	struct reply reply = {
		.status = STATUS_OK,
		.service = 1,
		.server = 1,
		.lease_ms = LEASE_MS,
		.features = ALL_FEATURES,
		.first_event = request.seen + 1,
		.event_count = 1,
		.events = &grant,
	};
	session_on_reply(script.session, &ticket, &reply, script.now);
	assert_finished(&call, 0);
	assert_true(call.refresh > before);
}

static void its_wait_neither_polls_nor_runs_out(void **state)
{
	script.config.poll = true;
	script.config.maxwait_ms = LEASE_MS / 10;
	struct lock_call call = token_call(7);
	submit(&call);
	assert_int_equal(next_op_on_key().wait, WAIT_WAKE);
	pass(LEASE_MS / 2);
	assert_null(session_next_finished(script.session));
	session_cancel(script.session, &call, -EIO, script.now);
	assert_finished(&call, -EIO);
}

static void under_a_delegation_the_mount_recalls_it_for_its_own_waiters(void **state)
{
	take_token(MODE_WRITE);
	struct lock_call second = token_call(8), third = token_call(9), unlock = token_call(7);
	submit(&second);
	submit(&third);
	assert_int_equal(script.recalled_handle, 7);
	unlock.action = CALL_UNLOCK;
	unlock.published = PUBLISHED_ALL;
	submit(&unlock);
	assert_finished(&unlock, 0);
	assert_finished(&second, 0);
	assert_int_equal(script.recalled_handle, 8);
	session_cancel(script.session, &third, -EIO, script.now);
	assert_finished(&third, -EIO);
}

static void it_is_asserted_to_the_next_server(void **state)
{
	take_token(MODE_NONE);
	meet_server_with(ALL_FEATURES);
	struct op op = next_op_on_key();
	assert_int_equal(op.lock.class, CLASS_TOKEN);
	assert_true(op.lock.coherent);
	assert_int_equal(script.recalled_handle, 0);
}

static void an_older_successor_gets_a_stand_in_that_is_soon_to_go(void **state)
{
	take_token(MODE_NONE);
	meet_server_with(ALL_FEATURES & ~FEATURE_TOKENS);
	assert_false(session_has_tokens(script.session));
	assert_is_stand_in(next_op_on_key().lock);
	assert_int_equal(script.recalled_handle, 7);
}

static void a_grant_of_an_older_server_is_recalled_at_once(void **state)
{
	meet_server_with(ALL_FEATURES & ~FEATURE_TOKENS);
	answer(STATUS_OK, NULL);
	take_token(MODE_NONE);
	assert_int_equal(script.recalled_handle, 7);
	struct lock_call call = call_on(KEY, CALL_LOCK, CLASS_FCNTL);
	call.lock.onehost = call.lock.coherent = true;
	submit(&call);
	struct op op = next_op_on_key();
	assert_true(op.lock.onehost);
	assert_false(op.lock.coherent);
	session_cancel(script.session, &call, -EIO, script.now);
	assert_finished(&call, -EIO);
}

static void only_a_write_lock_on_that_byte_counts(void **state)
{
	take_token(MODE_WRITE);
	struct lock_call call = call_on(KEY, CALL_LOCK, CLASS_FCNTL);
	call.lock.range = (struct range){ 120, 120 };
	submit(&call);
	assert_finished(&call, 0);
	assert_true(session_holds_write_lock(script.session, KEY, 120));
	assert_false(session_holds_write_lock(script.session, KEY, 121));
	assert_false(session_holds_write_lock(script.session, "v:path:/unknown", 120));
}

static void note_write_back(void)
{
	session_note_write_back(script.session, KEY, "/db-shm", script.now - 30, script.now);
}

static void a_write_back_is_reported_with_both_ages(void **state)
{
	note_write_back();
	pass(20);
	struct op op = next_op_on_key();
	assert_int_equal(op.kind, OP_WRITE_BACK);
	assert_string_equal(op.label.path, "/db-shm");
	assert_int_equal(op.waited_ms, 30);
	assert_int_equal(op.change.age_ms, 20);
}

static void a_host_that_is_alone_reports_none(void **state)
{
	take_token(MODE_WRITE);
	note_write_back();
	assert_false(session_has_ops(script.session, 1));
}

static void an_older_server_gets_no_report(void **state)
{
	meet_server_with(ALL_FEATURES & ~FEATURE_TOKENS);
	answer(STATUS_OK, NULL);
	note_write_back();
	assert_int_equal(session_request_due(script.session, session_link_count(script.session) - 1, LANE_OPS), NEVER);
}

static void reports_are_dropped_rather_than_pile_up(void **state)
{
	allocations_fail_after(0, true);
	note_write_back();
	allocations_succeed();
	assert_false(session_has_ops(script.session, 1));
	for (int i = 0; i < LIMIT_BATCH; i++)
		note_write_back();
	struct ticket ticket;
	assert_in_range(next_request(&ticket).op_count, 1, LIMIT_BATCH / 2);
}

static void a_warning_reaches_the_mount(void **state)
{
	answer(STATUS_OK, &(struct event){ .kind = EVENT_UNORDERED, .key = KEY, .host = "rival", .path = "/db-shm" });
	assert_string_equal(script.warning.key, KEY);
	assert_string_equal(script.warning.host, "rival");
	assert_string_equal(script.warning.path, "/db-shm");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(a_token_is_kept_until_it_is_recalled, setup, teardown),
		cmocka_unit_test_setup_teardown(its_refresh_is_left_to_the_mount, setup, teardown),
		cmocka_unit_test_setup_teardown(its_wait_neither_polls_nor_runs_out, setup, teardown),
		cmocka_unit_test_setup_teardown(under_a_delegation_the_mount_recalls_it_for_its_own_waiters, setup,
						teardown),
		cmocka_unit_test_setup_teardown(it_is_asserted_to_the_next_server, setup, teardown),
		cmocka_unit_test_setup_teardown(an_older_successor_gets_a_stand_in_that_is_soon_to_go, setup, teardown),
		cmocka_unit_test_setup_teardown(a_grant_of_an_older_server_is_recalled_at_once, setup, teardown),
		cmocka_unit_test_setup_teardown(only_a_write_lock_on_that_byte_counts, setup, teardown),
		cmocka_unit_test_setup_teardown(a_write_back_is_reported_with_both_ages, setup, teardown),
		cmocka_unit_test_setup_teardown(a_host_that_is_alone_reports_none, setup, teardown),
		cmocka_unit_test_setup_teardown(an_older_server_gets_no_report, setup, teardown),
		cmocka_unit_test_setup_teardown(reports_are_dropped_rather_than_pile_up, setup, teardown),
		cmocka_unit_test_setup_teardown(a_warning_reaches_the_mount, setup, teardown),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
