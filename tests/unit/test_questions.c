/* When the server asks a holder about its lock, and what it makes of the answer. */
#include "core/timing.h"
#include "tests/unit/authority_rig.h"
#include "tests/unit/unit.h"

/* The server's timer may add this to a wait. */
enum { TICK_MS = 20 };

static const char key[] = "v:path:/f";
static struct mount holder, reader, first, second;

static void join(struct mount *mount, uint64_t session)
{
	rig_join(mount, session);
	mount->request.features = FEATURE_QUESTIONS;
}

static int setup(void **state)
{
	rig_setup(state);
	join(&holder, 1);
	join(&reader, 2);
	join(&first, 3);
	join(&second, 4);
	return 0;
}

static void hold(struct mount *mount, enum lock_mode mode)
{
	rig_send(mount, rig_lock(key, mode, WAIT_NONE));
	assert_true(rig_got(mount, EVENT_GRANTED));
	rig_park(mount);
}

static void send_and_wait(struct mount *mount, struct op op)
{
	rig_send(mount, op);
	assert_int_equal(mount->event_count, 0);
	rig_park(mount);
}

static void try_and_wait(struct mount *mount)
{
	send_and_wait(mount, rig_lock(key, MODE_WRITE, WAIT_NONE));
}

static bool is_refused_at_once(struct mount *mount)
{
	rig_send(mount, rig_lock(key, MODE_WRITE, WAIT_NONE));
	return rig_got(mount, EVENT_CONFLICT);
}

/* Lets time pass until the try is refused, and returns how much. */
static int64_t time_until_refused(struct mount *mount)
{
	int64_t began = rig.now;
	while (!rig_got(mount, EVENT_CONFLICT)) {
		assert_true(rig.now - began < RIG_LEASE_MS / 2);
		if (!mount->parked)
			rig_park(mount);
		rig_wait(1);
	}
	return rig.now - began;
}

static void an_answer_speaks_only_for_tries_from_before_its_question(void **state)
{
	hold(&holder, MODE_WRITE);
	try_and_wait(&first);
	try_and_wait(&second);
	rig_answer(&holder, key, false);
	assert_true(rig_got(&first, EVENT_CONFLICT));
	assert_true(second.parked);
	rig_answer(&holder, key, false);
	assert_true(rig_got(&second, EVENT_CONFLICT));
}

static void a_try_that_is_sent_again_does_not_start_over(void **state)
{
	hold(&holder, MODE_WRITE);
	try_and_wait(&first);
	rig_answer(&holder, key, false);
	rig_wait(40);
	struct op again = rig_lock(key, MODE_WRITE, WAIT_NONE);
	again.waited_ms = 80;
	rig_send(&second, again);
	assert_true(rig_got(&second, EVENT_CONFLICT));
	again.waited_ms = 40; /* it may have begun after a close that the answer knew nothing of */
	rig_send(&reader, again);
	assert_false(rig_got(&reader, EVENT_CONFLICT));
}

static void tries_share_a_question_that_has_not_left(void **state)
{
	rig_send(&holder, rig_lock(key, MODE_WRITE, WAIT_NONE));
	try_and_wait(&first);
	try_and_wait(&second);
	rig_park(&holder);
	assert_int_equal(holder.event_count, 1);
	rig_answer(&holder, key, false);
	assert_true(rig_got(&first, EVENT_CONFLICT) && rig_got(&second, EVENT_CONFLICT));
}

static void a_try_waits_for_a_lock_that_is_going(void **state)
{
	hold(&holder, MODE_WRITE);
	try_and_wait(&first);
	rig_answer(&holder, key, true);
	for (int turn = 0; turn < 10; turn++) {
		rig_wait(WAITING_PARK_MS + TICK_MS);
		assert_int_equal(first.event_count, 0);
		rig_park(&first);
	}
	rig_send(&holder, rig_unlock(key));
	assert_true(rig_got(&first, EVENT_GRANTED));
}

static void all_readers_are_asked_at_once_and_one_that_stands_decides(void **state)
{
	hold(&holder, MODE_READ);
	hold(&reader, MODE_READ);
	try_and_wait(&first);
	assert_true(rig_got(&holder, EVENT_QUESTION) && rig_got(&reader, EVENT_QUESTION));
	rig_answer(&holder, key, true);
	assert_true(first.parked);
	rig_answer(&reader, key, false);
	assert_true(rig_got(&first, EVENT_CONFLICT));
}

static void a_question_goes_with_a_recall(void **state)
{
	struct op op = rig_lock(key, MODE_WRITE, WAIT_NONE);
	op.delegate = true;
	rig_send(&holder, op);
	rig_park(&holder);
	try_and_wait(&first);
	assert_true(rig_got(&holder, EVENT_RECALL));
	rig_answer(&holder, key, false);
	op.kind = OP_ASSERT;
	op.first = op.last = true;
	rig_send(&holder, op);
	assert_true(rig_got(&first, EVENT_CONFLICT));
}

static void a_silent_holder_slows_one_try_by_its_round_trip(void **state)
{
	holder.request.round_trip_ms = 200;
	hold(&holder, MODE_WRITE);
	try_and_wait(&first);
	assert_in_range(time_until_refused(&first), answer_patience_ms(200), answer_patience_ms(200) + TICK_MS);
	assert_true(is_refused_at_once(&second));
	rig_answer(&holder, key, false);
	assert_false(is_refused_at_once(&second));
}

static void a_holder_that_hung_up_is_not_asked(void **state)
{
	hold(&holder, MODE_WRITE);
	authority_hangup(rig.authority, 1, &holder, rig.now);
	assert_true(is_refused_at_once(&first));
}

static void an_older_holder_is_not_asked_and_its_closes_delay_a_try_only_once(void **state)
{
	holder.request.features = 0;
	hold(&holder, MODE_WRITE);
	assert_true(is_refused_at_once(&first));
	struct op closing = rig_unlock(key);
	closing.kind = OP_CLOSING;
	rig_send(&holder, closing);
	try_and_wait(&first);
	rig_wait(CLOSE_GRACE_MS - 1);
	rig_send(&holder, closing);
	assert_int_equal(holder.event_count, 0);
	assert_in_range(time_until_refused(&first), 1, TICK_MS);
}

static void two_renames_do_not_wait_for_each_others_closes(void **state)
{
	struct op guard = rig_lock("v:path:/e", MODE_WRITE, WAIT_NONE), second_guard;
	guard.lock.class = CLASS_NAME;
	second_guard = guard;
	second_guard.key = key;
	hold(&holder, MODE_WRITE);
	rig_send(&first, guard);
	send_and_wait(&first, second_guard);
	rig_answer(&holder, key, true);
	assert_true(first.parked);
	send_and_wait(&holder, guard);
	assert_in_range(time_until_refused(&first), 0, TICK_MS);
}

/* The key comes to the holder from another session. */
static void hold_with_permit(void)
{
	holder.request.features |= FEATURE_PERMITS;
	hold(&reader, MODE_READ);
	rig_send(&reader, rig_unlock(key));
	rig_send(&holder, rig_lock(key, MODE_WRITE, WAIT_NONE));
	assert_true(holder.events[0].permit);
	rig_park(&holder);
}

static void a_key_that_is_not_changing_hands_gets_no_permit(void **state)
{
	holder.request.features |= FEATURE_PERMITS;
	rig_send(&holder, rig_lock(key, MODE_WRITE, WAIT_NONE));
	assert_true(rig_got(&holder, EVENT_GRANTED));
	assert_false(holder.events[0].permit);
}

static void a_try_outwaits_a_silent_holder_with_a_permit(void **state)
{
	hold_with_permit();
	authority_hangup(rig.authority, 1, &holder, rig.now);
	try_and_wait(&first);
	for (int64_t end = rig.now + 2 * PERMIT_MS; rig.now < end; rig_park(&first)) {
		rig_wait(WAITING_PARK_MS + TICK_MS);
		assert_int_equal(first.event_count, 0);
	}
	rig_send(&holder, rig_unlock(key));
	assert_true(rig_got(&first, EVENT_GRANTED));
}

static void a_permit_is_soon_asked_back(void **state)
{
	hold_with_permit();
	rig_wait(PERMIT_MS + 5 * TICK_MS);
	rig_answer(&holder, key, false);
	try_and_wait(&first);
	assert_in_range(time_until_refused(&first), 1, answer_patience_ms(0) + TICK_MS);
}

static void a_listing_waits_for_an_unlock_under_a_permit(void **state)
{
	hold_with_permit();
	assert_int_equal(authority_recall(rig.authority, key, rig.now), 1);
	assert_true(rig_got(&holder, EVENT_QUESTION));
	rig_send(&holder, rig_unlock(key));
	assert_int_equal(authority_recall(rig.authority, key, rig.now), 0);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, setup, rig_teardown)

static void only_the_part_that_is_going_makes_a_try_wait(void **state)
{
	hold(&holder, MODE_WRITE);
	struct op on_going_part = rig_lock(key, MODE_WRITE, WAIT_NONE), on_the_rest = on_going_part;
	on_going_part.lock.range = (struct range){ 2, 2 };
	on_the_rest.lock.range = (struct range){ 2, 3 };
	send_and_wait(&first, on_going_part);
	send_and_wait(&second, on_the_rest);
	rig_park(&holder);
	uint64_t question = holder.events[0].question;
	rig_send(&holder,
		 (struct op){ .kind = OP_GOING, .key = key, .lock = on_going_part.lock, .question = question });
	rig_send(&holder, (struct op){ .kind = OP_ANSWER, .key = key, .question = question });
	assert_true(first.parked);
	assert_true(rig_got(&second, EVENT_CONFLICT));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(only_the_part_that_is_going_makes_a_try_wait),
		TEST(an_answer_speaks_only_for_tries_from_before_its_question),
		TEST(a_try_that_is_sent_again_does_not_start_over),
		TEST(tries_share_a_question_that_has_not_left),
		TEST(a_try_waits_for_a_lock_that_is_going),
		TEST(all_readers_are_asked_at_once_and_one_that_stands_decides),
		TEST(a_question_goes_with_a_recall),
		TEST(a_silent_holder_slows_one_try_by_its_round_trip),
		TEST(a_holder_that_hung_up_is_not_asked),
		TEST(an_older_holder_is_not_asked_and_its_closes_delay_a_try_only_once),
		TEST(two_renames_do_not_wait_for_each_others_closes),
		TEST(a_key_that_is_not_changing_hands_gets_no_permit),
		TEST(a_try_outwaits_a_silent_holder_with_a_permit),
		TEST(a_permit_is_soon_asked_back),
		TEST(a_listing_waits_for_an_unlock_under_a_permit),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
