/* A key's only lock is kept packed between ops, which nobody may notice. */
#include "tests/unit/allocation.h"
#include "tests/unit/authority_rig.h"
#include "tests/unit/unit.h"

#define KEY "v:path:/dir/file"

enum { AGE_MS = 300 };

static struct mount holder, visitor;

static const struct op held = {
	.kind = OP_LOCK,
	.key = KEY,
	.lock = {
		.owner = 7,
		.range = { 10, 19 },
		.class = CLASS_FCNTL,
		.mode = MODE_READ,
		.onehost = true,
		.incarnation = 3,
	},
	.label = { .pid = 4242, .command = "job", .path = "/dir/file" },
};

static void hold(void)
{
	rig_setup(NULL);
	rig_join(&holder, 1);
	rig_join(&visitor, 2);
	rig_send(&holder, held);
	assert_true(rig_got(&holder, EVENT_GRANTED));
	rig_wait(AGE_MS);
}

static void check_row(void *rows, const struct lock_view *view)
{
	if (view->kind == VIEW_WAITING)
		return;
	++*(int *)rows;
	assert_string_equal(view->key, KEY);
	assert_int_equal(view->lock.owner, held.lock.owner);
	assert_int_equal(view->lock.range.first, held.lock.range.first);
	assert_int_equal(view->lock.range.last, held.lock.range.last);
	assert_int_equal(view->lock.mode, held.lock.mode);
	assert_int_equal(view->lock.incarnation, held.lock.incarnation);
	assert_true(view->lock.onehost);
	assert_int_equal(view->who.session, holder.request.session);
	assert_int_equal(view->who.label.pid, held.label.pid);
	assert_string_equal(view->who.label.command, held.label.command);
	assert_string_equal(view->who.label.path, held.label.path);
	assert_int_equal(view->age_ms, AGE_MS);
}

static void assert_is_held(void)
{
	int rows = 0;
	authority_list(rig.authority, NULL, &(struct lock_cursor){ 0 }, 10, rig.now, check_row, &rows);
	assert_int_equal(rows, 1);
	struct authority_report report;
	authority_report(rig.authority, rig.now, &report);
	assert_int_equal(report.locks, 1);
}

static void a_lock_is_listed_alike_with_and_without_a_waiter(void **state)
{
	hold();
	assert_is_held();
	uint64_t call = rig_send(&visitor, rig_lock(KEY, MODE_WRITE, WAIT_WAKE));
	assert_is_held();
	rig_send(&visitor, (struct op){ .kind = OP_CANCEL, .call = call });
	assert_is_held();
	rig_teardown(NULL);
}

static struct op rival;

static void try_rival(long count, bool lasting)
{
	long live = allocations.live;
	hold();
	allocations_fail_after(count, lasting);
	rig_send(&visitor, rival);
	allocations_succeed();
	assert_false(rig_got(&visitor, EVENT_GRANTED));
	assert_true(allocations.failed || rig_got(&visitor, EVENT_CONFLICT));
	assert_is_held();
	rig_teardown(NULL);
	assert_int_equal(allocations.live, live);
}

static void a_lock_stands_however_short_memory_is(void **state)
{
	rival = rig_lock(KEY, MODE_WRITE, WAIT_NONE);
	assert_true(allocations_fail_each(try_rival) > 0);
}

static void a_lock_keeps_a_guard_off_its_tree_however_short_memory_is(void **state)
{
	rival = rig_lock("v:path:/dir", MODE_WRITE, WAIT_NONE);
	rival.lock.class = CLASS_TREE;
	assert_true(allocations_fail_each(try_rival) > 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_lock_is_listed_alike_with_and_without_a_waiter),
		cmocka_unit_test(a_lock_stands_however_short_memory_is),
		cmocka_unit_test(a_lock_keeps_a_guard_off_its_tree_however_short_memory_is),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
