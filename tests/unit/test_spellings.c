/* How the server judges the spellings of one file. The simulation covers the plain cases; these are the ones that it
 * cannot reach. */
#include "core/bounds.h"
#include "core/key.h"
#include "core/timing.h"
#include "tests/unit/authority_rig.h"
#include "tests/unit/unit.h"

#include <string.h>

static const char lower[] = "v:path:/d/job", upper[] = "v:path:/D/Job";
static struct mount one, other, teller;

static int setup(void **state)
{
	rig_setup(state);
	rig_join(&one, 1);
	rig_join(&other, 2);
	rig_join(&teller, 3);
	return 0;
}

static void tell_that_case_is_ignored(void)
{
	teller.request.introduction.ignores_case = true;
	teller.request.serial++;
	rig_deliver(&teller);
}

static struct op lock_of(uint64_t owner, enum lock_class class, const char *key)
{
	struct op op = rig_lock(key, MODE_WRITE, WAIT_NONE);
	op.lock.owner = owner;
	op.lock.class = class;
	return op;
}

static void expect(struct mount *mount, struct op op, enum event_kind kind)
{
	rig_send(mount, op);
	assert_true(rig_got(mount, kind));
}

static void expect_no_answer(struct mount *mount, struct op op)
{
	rig_send(mount, op);
	assert_int_equal(mount->event_count, 0);
}

static const struct event *last_event(const struct mount *mount)
{
	assert_true(mount->event_count > 0);
	return &mount->events[mount->event_count - 1];
}

static struct op assertion(const char *key, enum lock_mode mode)
{
	struct op op = rig_lock(key, mode, WAIT_NONE);
	op.kind = OP_ASSERT;
	op.first = op.last = true;
	return op;
}

static void spellings_meet_once_a_session_of_the_volume_has_said_so(void **state)
{
	expect(&one, lock_of(1, CLASS_FCNTL, lower), EVENT_GRANTED);
	expect(&one, lock_of(1, CLASS_FCNTL, "w:path:/a"), EVENT_GRANTED);
	expect(&other, lock_of(1, CLASS_FCNTL, upper), EVENT_GRANTED);
	rig_send(&other, rig_unlock(upper));
	tell_that_case_is_ignored();
	expect(&other, lock_of(1, CLASS_FCNTL, upper), EVENT_CONFLICT);
	expect(&other, lock_of(1, CLASS_FCNTL, "w:path:/A"), EVENT_GRANTED);

	rig_send(&teller, (struct op){ .kind = OP_CLOSE });
	expect(&other, lock_of(1, CLASS_FCNTL, "v:path:/d/JOB"), EVENT_CONFLICT);
}

static void what_was_granted_before_is_recalled_but_not_taken_away(void **state)
{
	struct op op = rig_lock(lower, MODE_WRITE, WAIT_NONE);
	op.delegate = true;
	expect(&one, op, EVENT_GRANTED);
	op.key = upper;
	expect(&other, op, EVENT_GRANTED);
	rig_park(&one);
	rig_park(&other);
	tell_that_case_is_ignored();
	assert_true(rig_got(&one, EVENT_RECALL) && rig_got(&other, EVENT_RECALL));
	rig_send(&one, assertion(lower, MODE_WRITE));
	rig_send(&other, assertion(upper, MODE_WRITE));
	assert_true(one.status == STATUS_OK && other.status == STATUS_OK);
	rig_send(&one, rig_unlock(lower));
	expect(&teller, lock_of(1, CLASS_FCNTL, lower), EVENT_CONFLICT);
}

static void reclaim(struct mount *mount, struct op op)
{
	rig_send(mount, (struct op){ .kind = OP_RETRY });
	rig_send(mount, (struct op){ .kind = OP_CLAIM, .slots = ALL_SLOTS, .epoch = 2 });
	rig_send(mount, op);
}

static void begin_recovery(void)
{
	tell_that_case_is_ignored();
	authority_drop_slots(rig.authority, ALL_SLOTS, rig.now);
	authority_take_slots(rig.authority, &(struct tenure){ .slots = ALL_SLOTS, .epoch = 2 }, rig.now);
}

static void a_recovery_keeps_one_of_two_holders(void **state)
{
	begin_recovery();
	reclaim(&one, assertion(lower, MODE_WRITE));
	reclaim(&other, assertion(upper, MODE_WRITE));
	assert_int_equal(one.status, STATUS_OK);
	assert_int_equal(other.status, STATUS_LOST);
}

static void a_recovery_recalls_a_delegation_that_meets_another_spelling(void **state)
{
	begin_recovery();
	struct op op = assertion(lower, MODE_NONE);
	op.delegation = MODE_WRITE;
	reclaim(&one, op);
	rig_park(&one);
	reclaim(&other, assertion(upper, MODE_WRITE));
	assert_int_equal(other.status, STATUS_OK);
	assert_true(rig_got(&one, EVENT_RECALL));
}

static void a_lone_host_refreshes_between_spellings(void **state)
{
	tell_that_case_is_ignored();
	rig_send(&one, (struct op){ .kind = OP_CLOSE });
	rig_send(&other, (struct op){ .kind = OP_CLOSE });
	rig_send(&teller, (struct op){ .kind = OP_CLOSE });
	struct mount lone;
	rig_join(&lone, 4);
	lone.request.features = FEATURE_CHANGES;
	const char *const keys[] = { lower, upper, lower, lower };
	for (size_t i = 0; i < 4; i++) {
		expect(&lone, lock_of(1, CLASS_FCNTL, keys[i]), EVENT_GRANTED);
		assert_int_equal(last_event(&lone)->stale, i < 3);
		rig_send(&lone, rig_unlock(keys[i]));
	}
}

static void incarnations_of_two_spellings_say_nothing(void **state)
{
	tell_that_case_is_ignored();
	struct op first = lock_of(1, CLASS_FCNTL, lower), second = lock_of(2, CLASS_FCNTL, upper);
	first.lock.incarnation = 1;
	second.lock.incarnation = 2;
	expect(&one, first, EVENT_GRANTED);
	expect(&one, second, EVENT_CONFLICT);
}

static void a_directorys_guard_covers_every_spelling(void **state)
{
	tell_that_case_is_ignored();
	expect(&one, lock_of(1, CLASS_FCNTL, lower), EVENT_GRANTED);
	expect(&other, lock_of(9, CLASS_TREE, "v:path:/D"), EVENT_CONFLICT);
	expect(&one, lock_of(9, CLASS_TREE, "v:path:/D"), EVENT_CONFLICT);
	expect(&one, lock_of(9, CLASS_TREE, "v:path:/d"), EVENT_GRANTED);
	expect(&one, lock_of(9, CLASS_TREE, "v:path:/D"), EVENT_GRANTED);
	expect_no_answer(&other, lock_of(1, CLASS_FCNTL, "v:path:/D/new"));
}

static void two_renames_do_not_wait_for_each_other(void **state)
{
	tell_that_case_is_ignored();
	expect(&one, lock_of(9, CLASS_NAME, "v:path:/B"), EVENT_GRANTED);
	expect(&other, lock_of(9, CLASS_NAME, "v:path:/A"), EVENT_GRANTED);
	expect_no_answer(&one, lock_of(9, CLASS_NAME, "v:path:/a"));
	expect(&other, lock_of(9, CLASS_NAME, "v:path:/b"), EVENT_CONFLICT);
}

static void spell(char ret_key[static 16], unsigned capitals)
{
	char *name = stpcpy(ret_key, "v:path:/");
	for (unsigned i = 0; i < 7; i++)
		name[i] = capitals >> i & 1 ? 'A' : 'a';
	name[7] = '\0';
}

static void only_spellings_in_use_count_against_the_limit(void **state)
{
	tell_that_case_is_ignored();
	char key[16];
	for (unsigned i = 0; i < 3 * LIMIT_SPELLINGS; i++) {
		spell(key, i);
		expect(&one, rig_lock(key, MODE_READ, WAIT_NONE), EVENT_GRANTED);
		if (i < 2 * LIMIT_SPELLINGS)
			rig_send(&one, rig_unlock(key));
	}
	expect(&other, rig_lock(key, MODE_READ, WAIT_NONE), EVENT_GRANTED);
	spell(key, 0);
	expect(&other, rig_lock(key, MODE_READ, WAIT_NONE), EVENT_REFUSED);
}

static void count_row(void *context, const struct lock_view *view)
{
	unsigned *counts = context;
	counts[view->kind] += view->kind == VIEW_HELD || (view->blocked && view->blocker.session == 1);
}

static void a_listing_shows_every_spelling(void **state)
{
	tell_that_case_is_ignored();
	expect(&one, lock_of(1, CLASS_FCNTL, lower), EVENT_GRANTED);
	expect_no_answer(&other, rig_lock(upper, MODE_WRITE, WAIT_WAKE));
	unsigned counts[VIEW_DELEGATION + 1] = { 0 };
	struct lock_cursor cursor = { 0 };
	while (authority_list(rig.authority, "v:path:/d/JOB", &cursor, 1, rig.now, count_row, counts))
		;
	assert_int_equal(counts[VIEW_HELD], 1);
	assert_int_equal(counts[VIEW_WAITING], 1);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, setup, rig_teardown)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(spellings_meet_once_a_session_of_the_volume_has_said_so),
		TEST(what_was_granted_before_is_recalled_but_not_taken_away),
		TEST(a_recovery_keeps_one_of_two_holders),
		TEST(a_recovery_recalls_a_delegation_that_meets_another_spelling),
		TEST(a_lone_host_refreshes_between_spellings),
		TEST(incarnations_of_two_spellings_say_nothing),
		TEST(a_directorys_guard_covers_every_spelling),
		TEST(two_renames_do_not_wait_for_each_other),
		TEST(only_spellings_in_use_count_against_the_limit),
		TEST(a_listing_shows_every_spelling),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
