/* When the server recalls a token, and who has it next. */
#include "core/timing.h"
#include "tests/unit/allocation.h"
#include "tests/unit/authority_rig.h"
#include "tests/unit/unit.h"

#define KEY "v:path:/dir/file"

enum { TICK_MS = 20 };

static struct mount holder, first, second;

static struct op token_op(enum op_kind kind)
{
	struct op op = rig_lock(KEY, kind == OP_UNLOCK ? MODE_NONE : MODE_WRITE, WAIT_WAKE);
	op.kind = kind;
	op.lock.class = CLASS_TOKEN;
	op.lock.onehost = op.lock.coherent = true;
	return op;
}

static struct op guard_on(const char *key, enum lock_class class)
{
	struct op op = rig_lock(key, MODE_WRITE, WAIT_NONE);
	op.lock.class = class;
	return op;
}

static void join(struct mount *mount, uint64_t session)
{
	rig_join(mount, session);
	mount->request.features = FEATURE_TOKENS;
}

static int setup(void **state)
{
	rig_setup(state);
	join(&holder, 1);
	join(&first, 2);
	join(&second, 3);
	rig_send(&holder, token_op(OP_LOCK));
	assert_true(rig_got(&holder, EVENT_GRANTED));
	rig_park(&holder);
	return 0;
}

static struct authority_counters counters(void)
{
	struct authority_report report;
	authority_report(rig.authority, rig.now, &report);
	return report.counters;
}

static void send_and_wait(struct mount *mount, struct op op)
{
	rig_send(mount, op);
	assert_false(rig_got(mount, EVENT_GRANTED) || rig_got(mount, EVENT_CONFLICT));
	rig_park(mount);
}

/* The op recalls the token, and is answered only when that has gone. */
static void assert_recalls(struct op op, enum event_kind answer)
{
	send_and_wait(&first, op);
	assert_true(rig_got(&holder, EVENT_TOKEN_RECALL));
	rig_wait(RIG_LEASE_MS / 20);
	assert_int_equal(first.event_count, 0);
	rig_park(&first);
	rig_send(&holder, token_op(OP_UNLOCK));
	assert_true(rig_got(&first, answer));
}

static void a_token_is_recalled_once_for_all_who_wait(void **state)
{
	rig_wait(RIG_LEASE_MS / 10);
	assert_int_equal(counters().token_recalls, 0);
	send_and_wait(&first, token_op(OP_LOCK));
	assert_true(rig_got(&holder, EVENT_TOKEN_RECALL));
	rig_park(&holder);
	send_and_wait(&second, token_op(OP_LOCK));
	rig_wait(RIG_LEASE_MS / 10);
	assert_false(rig_got(&holder, EVENT_TOKEN_RECALL));
	assert_int_equal(counters().token_recalls, 1);
	assert_int_equal(counters().token_grants, 1);
	assert_int_equal(counters().grants + counters().conflicts, 0);
}

static void an_assert_is_followed_by_another_recall(void **state)
{
	send_and_wait(&first, token_op(OP_LOCK));
	struct op op = token_op(OP_ASSERT);
	op.first = op.last = true;
	rig_send(&holder, op);
	assert_true(rig_got(&holder, EVENT_TOKEN_RECALL));
	assert_false(rig_got(&first, EVENT_GRANTED));
}

static void the_second_waiter_has_it_recalled_from_the_first(void **state)
{
	send_and_wait(&first, token_op(OP_LOCK));
	send_and_wait(&second, token_op(OP_LOCK));
	rig_send(&holder, token_op(OP_UNLOCK));
	assert_true(rig_got(&first, EVENT_GRANTED));
	assert_true(rig_got(&first, EVENT_TOKEN_RECALL));

	send_and_wait(&holder, token_op(OP_LOCK));
	rig_send(&first, token_op(OP_UNLOCK));
	assert_true(rig_got(&second, EVENT_GRANTED));
	assert_false(rig_got(&holder, EVENT_GRANTED));
}

static void a_coherent_lock_leaves_it_alone(void **state)
{
	struct op op = rig_lock(KEY, MODE_WRITE, WAIT_NONE);
	op.lock.onehost = op.lock.coherent = true;
	rig_send(&first, op);
	assert_true(rig_got(&first, EVENT_GRANTED));
	assert_int_equal(counters().token_recalls, 0);
}

static void a_try_of_an_older_mount_recalls_it(void **state)
{
	first.request.features = 0;
	assert_recalls(rig_lock(KEY, MODE_READ, WAIT_NONE), EVENT_GRANTED);
}

static void a_query_recalls_it(void **state)
{
	struct op op = rig_lock(KEY, MODE_READ, WAIT_NONE);
	op.kind = OP_QUERY;
	assert_recalls(op, EVENT_FREE);
}

/* Or the holder would have it again by the next poll. */
static void a_polling_wait_is_granted_as_soon_as_it_goes(void **state)
{
	assert_recalls(rig_lock(KEY, MODE_READ, WAIT_POLL), EVENT_GRANTED);
}

static void a_guard_on_its_name_recalls_it(void **state)
{
	assert_recalls(guard_on(KEY, CLASS_NAME), EVENT_GRANTED);
}

/* It waits on another key, so only the server's timer judges it again. */
static void a_guard_on_its_tree_recalls_it(void **state)
{
	send_and_wait(&first, guard_on("v:path:/dir", CLASS_TREE));
	assert_true(rig_got(&holder, EVENT_TOKEN_RECALL));
	rig_send(&holder, token_op(OP_UNLOCK));
	rig_wait(TICK_MS);
	assert_true(rig_got(&first, EVENT_GRANTED));
}

static void a_guard_does_not_wait_for_a_holder_that_waits_for_a_guard(void **state)
{
	rig_send(&first, guard_on("v:path:/a", CLASS_NAME));
	send_and_wait(&holder, guard_on("v:path:/a", CLASS_NAME));
	rig_send(&first, guard_on(KEY, CLASS_NAME));
	assert_true(rig_got(&first, EVENT_CONFLICT));
}

static void a_try_is_refused_by_a_lock_beside_it_and_learns_the_host(void **state)
{
	struct op op = rig_lock(KEY, MODE_READ, WAIT_NONE);
	op.lock.onehost = op.lock.coherent = true;
	rig_send(&holder, op);
	rig_send(&first, rig_lock(KEY, MODE_READ, WAIT_NONE));
	assert_int_equal(first.event_count, 2);
	assert_int_equal(first.events[0].kind, EVENT_ONEHOST);
	assert_string_equal(first.events[0].host, "odd");
	assert_int_equal(first.events[1].kind, EVENT_CONFLICT);
}

static void a_silent_holder_keeps_it_for_one_lease(void **state)
{
	int64_t last_heard = rig.now;
	send_and_wait(&first, token_op(OP_LOCK));
	while (!rig_got(&first, EVENT_GRANTED)) {
		assert_true(rig.now - last_heard < RIG_LEASE_MS + 100);
		if (!first.parked)
			rig_park(&first);
		rig_wait(10);
	}
	assert_true(rig.now - last_heard >= RIG_LEASE_MS);
}

static void wait_with_little_memory(long count, bool lasting)
{
	long live = allocations.live;
	setup(NULL);
	allocations_fail_after(count, lasting);
	rig_send(&first, token_op(OP_LOCK));
	allocations_succeed();
	assert_false(rig_got(&first, EVENT_GRANTED));
	rig_wait(RIG_LEASE_MS / 5);
	struct authority_report report;
	authority_report(rig.authority, rig.now, &report);
	assert_true(report.waiters == 0 || report.counters.token_recalls == 1);
	rig_teardown(NULL);
	assert_int_equal(allocations.live, live);
}

static void a_waiter_has_it_recalled_however_short_memory_was(void **state)
{
	assert_true(allocations_fail_each(wait_with_little_memory) > 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(a_token_is_recalled_once_for_all_who_wait, setup, rig_teardown),
		cmocka_unit_test_setup_teardown(an_assert_is_followed_by_another_recall, setup, rig_teardown),
		cmocka_unit_test_setup_teardown(the_second_waiter_has_it_recalled_from_the_first, setup, rig_teardown),
		cmocka_unit_test_setup_teardown(a_coherent_lock_leaves_it_alone, setup, rig_teardown),
		cmocka_unit_test_setup_teardown(a_try_of_an_older_mount_recalls_it, setup, rig_teardown),
		cmocka_unit_test_setup_teardown(a_query_recalls_it, setup, rig_teardown),
		cmocka_unit_test_setup_teardown(a_polling_wait_is_granted_as_soon_as_it_goes, setup, rig_teardown),
		cmocka_unit_test_setup_teardown(a_guard_on_its_name_recalls_it, setup, rig_teardown),
		cmocka_unit_test_setup_teardown(a_guard_on_its_tree_recalls_it, setup, rig_teardown),
		cmocka_unit_test_setup_teardown(a_guard_does_not_wait_for_a_holder_that_waits_for_a_guard, setup,
						rig_teardown),
		cmocka_unit_test_setup_teardown(a_try_is_refused_by_a_lock_beside_it_and_learns_the_host, setup,
						rig_teardown),
		cmocka_unit_test_setup_teardown(a_silent_holder_keeps_it_for_one_lease, setup, rig_teardown),
		cmocka_unit_test(a_waiter_has_it_recalled_however_short_memory_was),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
