/* What the simulation cannot show: exact order and times, and what happens to a mount that breaks the protocol. */
#include "core/key.h"
#include "core/timing.h"
#include "tests/unit/authority_rig.h"
#include "tests/unit/unit.h"

#include <stdio.h>
#include <stdlib.h>

static const char key[] = "v:hl:1";
static struct mount a, b, c, d;

static int setup(void **state)
{
	rig_setup(state);
	rig_join(&a, 0xa);
	rig_join(&b, 0xb);
	rig_join(&c, 0xc);
	rig_join(&d, 0xd);
	return 0;
}

static bool try_lock(struct mount *mount, enum lock_mode mode)
{
	uint64_t call = rig_send(mount, rig_lock(key, mode, WAIT_NONE));
	bool granted = rig_got(mount, EVENT_GRANTED);
	if (!granted)
		rig_send(mount, (struct op){ .kind = OP_CANCEL, .call = call });
	return granted;
}

static void wait_for_lock(struct mount *mount, enum lock_mode mode)
{
	rig_wait(1);
	rig_send(mount, rig_lock(key, mode, WAIT_WAKE));
	rig_park(mount);
	assert_true(mount->parked);
}

static void a_release_wakes_only_the_oldest_writer(void **state)
{
	assert_true(try_lock(&a, MODE_WRITE));
	wait_for_lock(&c, MODE_WRITE);
	wait_for_lock(&b, MODE_WRITE);
	rig_send(&a, rig_unlock(key));
	assert_true(rig_got(&c, EVENT_GRANTED));
	assert_true(b.parked);
	rig_send(&c, rig_unlock(key));
	assert_true(rig_got(&b, EVENT_GRANTED));
}

static void a_wait_that_is_sent_again_keeps_its_place(void **state)
{
	assert_true(try_lock(&a, MODE_WRITE));
	wait_for_lock(&b, MODE_WRITE);
	struct op older = rig_lock(key, MODE_WRITE, WAIT_WAKE);
	older.waited_ms = 50;
	rig_send(&c, older);
	rig_park(&c);
	rig_send(&a, rig_unlock(key));
	assert_true(rig_got(&c, EVENT_GRANTED));
	assert_true(b.parked);
}

static void readers_wake_together(void **state)
{
	assert_true(try_lock(&a, MODE_WRITE));
	wait_for_lock(&b, MODE_READ);
	wait_for_lock(&c, MODE_WRITE);
	wait_for_lock(&d, MODE_READ);
	rig_send(&a, rig_unlock(key));
	assert_true(rig_got(&b, EVENT_GRANTED) && rig_got(&d, EVENT_GRANTED));
	assert_true(c.parked);
}

static void a_mere_waiter_refuses_nobody(void **state)
{
	assert_true(try_lock(&a, MODE_READ));
	wait_for_lock(&b, MODE_WRITE);
	assert_true(try_lock(&c, MODE_READ));
}

static void a_waiter_that_hung_up_is_passed_over(void **state)
{
	assert_true(try_lock(&a, MODE_WRITE));
	wait_for_lock(&b, MODE_WRITE);
	wait_for_lock(&c, MODE_WRITE);
	authority_hangup(rig.authority, 0xb, &b, rig.now);
	rig_send(&a, rig_unlock(key));
	assert_true(rig_got(&c, EVENT_GRANTED));
}

/* `b` keeps in touch, so the server takes the silence for no outage of its own. */
static void wait_with_b_alive(int64_t ms)
{
	for (int64_t end = rig.now + ms; rig.now < end; rig_send(&b, rig_unlock(key)))
		rig_wait(earlier(end - rig.now, 500));
}

static bool gets_lock_at_once(struct mount *mount)
{
	rig_send(mount, rig_lock(key, MODE_WRITE, WAIT_NONE));
	if (!mount->event_count)
		rig_park(mount);
	return rig_got(mount, EVENT_GRANTED);
}

static void a_dead_mounts_lock_passes_on_after_exactly_one_lease(void **state)
{
	assert_true(try_lock(&a, MODE_WRITE));
	wait_with_b_alive(RIG_LEASE_MS - 1);
	assert_false(gets_lock_at_once(&b));
	rig_wait(1);
	assert_true(gets_lock_at_once(&b));
}

static void a_replayed_request_renews_nothing(void **state)
{
	assert_true(try_lock(&a, MODE_WRITE));
	wait_with_b_alive(RIG_LEASE_MS / 4);
	rig_deliver(&a);
	wait_with_b_alive(RIG_LEASE_MS - RIG_LEASE_MS / 4);
	assert_true(gets_lock_at_once(&b));
}

static void no_lock_passes_on_until_the_revocation_is_durable(void **state)
{
	assert_true(try_lock(&a, MODE_WRITE));
	rig.disk_full = true;
	wait_with_b_alive(3 * RIG_LEASE_MS);
	assert_false(gets_lock_at_once(&b));
	rig_wait(100);
	assert_false(rig_got(&b, EVENT_GRANTED));
	rig.disk_full = false;
	rig_wait(1);
	assert_true(rig_got(&b, EVENT_GRANTED));
}

static void an_evicted_mount_is_told_at_once_but_keeps_its_lease(void **state)
{
	assert_true(try_lock(&a, MODE_WRITE));
	rig_park(&a);
	assert_true(authority_evict(rig.authority, 0xa, rig.now));
	assert_int_equal(a.status, STATUS_LOST);
	wait_with_b_alive(RIG_LEASE_MS - 1);
	assert_false(gets_lock_at_once(&b));
	rig_wait(100);
	assert_true(gets_lock_at_once(&b));
	assert_false(authority_evict(rig.authority, 0xe, rig.now));
}

static void a_stalled_server_gives_holders_a_moment(void **state)
{
	assert_true(try_lock(&a, MODE_WRITE));
	rig.now += 2 * RIG_LEASE_MS;
	assert_false(gets_lock_at_once(&b));
	rig_wait(100);
	rig_park(&a);
	rig_wait(100);
	assert_true(a.parked);
	assert_true(rig_got(&b, EVENT_CONFLICT));
}

static void mounts_that_come_and_go_keep_no_dead_lock_alive(void **state)
{
	static struct mount flapping[4];
	for (int i = 0; i < 4; i++)
		rig_join(&flapping[i], 0xf0 + i);
	assert_true(try_lock(&a, MODE_WRITE));
	for (int turn = 0; !gets_lock_at_once(&b); turn++) {
		assert_int_not_equal(turn, 9);
		wait_with_b_alive(RIG_LEASE_MS / 5);
		rig_send(&flapping[turn % 4], rig_unlock(key));
	}
}

static size_t locks_held(void)
{
	struct authority_report report;
	authority_report(rig.authority, rig.now, &report);
	return report.locks;
}

static void a_lock_that_nobody_wants_outlives_its_lease_by_an_hour(void **state)
{
	assert_true(try_lock(&a, MODE_WRITE));
	rig_wait(RIG_LEASE_MS + ABANDON_MS);
	assert_int_equal(locks_held(), 1);
	rig_wait(200);
	assert_int_equal(locks_held(), 0);
}

static void a_replayed_join_revives_no_session(void **state)
{
	static struct mount closed;
	rig_introduce(&closed, 0xe, 2);
	struct request join = closed.request;
	rig_send(&closed, (struct op){ .kind = OP_CLOSE });
	for (int i = 0; i < 30; i++) {
		closed.request = join;
		rig_deliver(&closed);
		assert_int_not_equal(closed.status, STATUS_OK);
		rig_wait(RIG_LEASE_MS / 10);
	}
}

static void a_mount_of_another_service_or_numbering_is_refused(void **state)
{
	static struct mount other;
	rig_introduce(&other, 0xe, 3);
	assert_int_equal(other.status, STATUS_REFUSED);
	a.request.service++;
	assert_false(try_lock(&a, MODE_WRITE));
	assert_int_equal(a.status, STATUS_REFUSED);

	rig_wait(RIG_LEASE_MS);
	rig_introduce(&other, 0xe, 3);
	assert_int_equal(other.status, STATUS_OK);
}

static void a_silent_mount_cannot_return_beside_another_numbering(void **state)
{
	static struct mount other;
	assert_true(try_lock(&a, MODE_WRITE));
	rig_wait(RIG_LEASE_MS);
	rig_introduce(&other, 0xe, 3);
	assert_int_equal(other.status, STATUS_OK);
	rig_park(&a);
	assert_int_equal(a.status, STATUS_LOST);
}

static void another_numbering_does_not_get_in_through_a_stall(void **state)
{
	static struct mount other;
	rig.now += 2 * RIG_LEASE_MS;
	rig_introduce(&other, 0xe, 3);
	assert_int_equal(other.status, STATUS_REFUSED);
	assert_true(try_lock(&a, MODE_WRITE));
}

static void another_numbering_does_not_get_in_through_a_restart(void **state)
{
	static struct mount other;
	authority_begin(rig.authority, RIG_SERVICE, RIG_SERVER, false, rig.now);
	authority_set_valid_until(rig.authority, NEVER, rig.now);
	assert_int_equal(authority_roster(rig.authority, 0xa, ROSTER_LISTED, rig.now), 0);
	assert_int_equal(authority_set_members(rig.authority, 1, &(struct member){ RIG_SERVER, "" }, 1, rig.now), 0);
	authority_take_slots(rig.authority, &(struct tenure){ .slots = ALL_SLOTS, .epoch = 1 }, rig.now);

	rig_introduce(&other, 0xe, 3);
	rig_introduce(&a, 0xa, 2);
	assert_int_equal(a.status, STATUS_OK);
	rig_park(&other);
	assert_int_equal(other.status, STATUS_LOST);
}

static void another_numbering_does_not_get_in_through_another_member(void **state)
{
	static struct mount other;
	assert_int_equal(authority_roster(rig.authority, 0xe, ROSTER_LISTED, rig.now), 0);
	rig_introduce(&other, 0xe, 3);
	assert_int_equal(other.status, STATUS_LOST);
	assert_true(try_lock(&a, MODE_WRITE));
}

static void two_numberings_stay_if_they_have_seen_the_same_marker(void **state)
{
	static struct mount other, third;
	assert_int_equal(authority_roster(rig.authority, 0xe, ROSTER_LISTED, rig.now), 0);
	other = (struct mount){ .request = { .service = RIG_SERVICE,
					     .server = RIG_SERVER,
					     .session = 0xe,
					     .serial = 1,
					     .epoch = 1,
					     .introduction = { "host", "/mnt", "v", NULL, 3, 2, false, 0 } } };
	rig_deliver(&other);
	assert_int_equal(other.status, STATUS_OK);
	rig_introduce(&third, 0xf, 3);
	assert_int_equal(third.status, STATUS_OK);
	assert_true(try_lock(&a, MODE_WRITE));
}

static void an_awaited_mount_does_not_displace_a_live_holder(void **state)
{
	static struct mount other;
	authority_begin(rig.authority, RIG_SERVICE, RIG_SERVER, false, rig.now);
	authority_set_valid_until(rig.authority, NEVER, rig.now);
	assert_int_equal(authority_roster(rig.authority, 0xa, ROSTER_LISTED, rig.now), 0);
	assert_int_equal(authority_roster(rig.authority, 0xe, ROSTER_LISTED, rig.now), 0);
	assert_int_equal(authority_set_members(rig.authority, 1, &(struct member){ RIG_SERVER, "" }, 1, rig.now), 0);
	authority_take_slots(rig.authority, &(struct tenure){ .slots = ALL_SLOTS, .epoch = 1 }, rig.now);

	struct op held = rig_lock(key, MODE_WRITE, WAIT_NONE);
	held.kind = OP_ASSERT;
	held.first = held.last = true;
	rig_introduce(&a, 0xa, 2);
	a.request.join = 0;
	rig_send(&a, (struct op){ .kind = OP_CLAIM, .slots = ALL_SLOTS, .epoch = 1 });
	rig_send(&a, held);
	rig_send(&a, (struct op){ .kind = OP_CLAIMED, .slots = ALL_SLOTS, .epoch = 1 });
	assert_int_equal(locks_held(), 1);

	rig_introduce(&other, 0xe, 3);
	assert_int_equal(other.status, STATUS_LOST);
	rig_send(&a, rig_unlock(key));
	assert_int_equal(a.status, STATUS_OK);
}

static void a_gap_in_either_stream_ends_the_session(void **state)
{
	a.ops_made++;
	b.request.seen++;
	assert_false(try_lock(&a, MODE_WRITE) || try_lock(&b, MODE_WRITE));
	assert_true(a.status == STATUS_LOST && b.status == STATUS_LOST);
	assert_true(try_lock(&c, MODE_WRITE));
}

static void an_assert_takes_nothing_from_another_session(void **state)
{
	struct op held = rig_lock(key, MODE_READ, WAIT_NONE), delegated = rig_lock("v:hl:2", MODE_WRITE, WAIT_NONE);
	delegated.delegate = true;
	rig_send(&a, held);
	rig_send(&a, delegated);
	assert_int_equal(a.events[0].delegation, MODE_WRITE);
	rig_send(&a, rig_unlock(delegated.key));

	struct op claim = { .kind = OP_ASSERT, .key = key, .lock = held.lock, .first = true, .last = true };
	claim.delegation = MODE_WRITE;
	rig_send(&b, claim);
	claim.delegation = MODE_NONE;
	claim.lock.mode = MODE_WRITE;
	rig_send(&c, claim);
	claim.key = delegated.key;
	rig_send(&d, claim);
	assert_true(b.status == STATUS_LOST && c.status == STATUS_LOST && d.status == STATUS_LOST);
	rig_park(&a);
	assert_true(a.parked);
}

/* Such a lock dates from time 0, which also stands for "not set". LeakSanitizer judges it. */
static void a_lock_as_old_as_the_clock_keeps_one_label(void **state)
{
	struct op claim = { .kind = OP_ASSERT, .key = key, .lock = { .mode = MODE_WRITE }, .first = true };
	claim.label.command = "job";
	claim.waited_ms = rig.now;
	rig_send(&a, claim);
	claim.lock.range = (struct range){ 2, 2 };
	claim.first = false;
	claim.last = true;
	rig_send(&a, claim);
	assert_int_equal(a.status, STATUS_OK);
}

enum { LISTED_KEYS = 5, LISTED_RANGES = 4 };

static void count_row(void *context, const struct lock_view *view)
{
	unsigned(*seen)[LISTED_RANGES] = context;
	seen[strtoul(view->key + sizeof "v:hl", NULL, 10)][view->lock.range.first / 2]++;
}

static void pages_of_any_size_list_each_lock_once(void **state)
{
	for (int i = 0; i < LISTED_KEYS * LISTED_RANGES; i++) {
		char name[32];
		(void)snprintf(name, sizeof name, "v:hl:%d", i / LISTED_RANGES);
		struct op op = rig_lock(name, MODE_WRITE, WAIT_NONE);
		op.lock.range.first = op.lock.range.last = i % LISTED_RANGES * 2;
		rig_send(i % 3 ? &a : &b, op);
	}
	for (size_t limit = 1; limit <= LISTED_KEYS * LISTED_RANGES; limit++) {
		unsigned seen[LISTED_KEYS][LISTED_RANGES] = { 0 };
		struct lock_cursor cursor = { 0 };
		while (authority_list(rig.authority, NULL, &cursor, limit, rig.now, count_row, seen))
			;
		for (int i = 0; i < LISTED_KEYS * LISTED_RANGES; i++)
			assert_int_equal(seen[i / LISTED_RANGES][i % LISTED_RANGES], 1);
	}
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, setup, rig_teardown)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_release_wakes_only_the_oldest_writer),
		TEST(a_wait_that_is_sent_again_keeps_its_place),
		TEST(readers_wake_together),
		TEST(a_mere_waiter_refuses_nobody),
		TEST(a_waiter_that_hung_up_is_passed_over),
		TEST(a_dead_mounts_lock_passes_on_after_exactly_one_lease),
		TEST(a_replayed_request_renews_nothing),
		TEST(no_lock_passes_on_until_the_revocation_is_durable),
		TEST(an_evicted_mount_is_told_at_once_but_keeps_its_lease),
		TEST(a_stalled_server_gives_holders_a_moment),
		TEST(mounts_that_come_and_go_keep_no_dead_lock_alive),
		TEST(a_lock_that_nobody_wants_outlives_its_lease_by_an_hour),
		TEST(a_replayed_join_revives_no_session),
		TEST(a_mount_of_another_service_or_numbering_is_refused),
		TEST(a_silent_mount_cannot_return_beside_another_numbering),
		TEST(another_numbering_does_not_get_in_through_a_stall),
		TEST(another_numbering_does_not_get_in_through_a_restart),
		TEST(another_numbering_does_not_get_in_through_another_member),
		TEST(two_numberings_stay_if_they_have_seen_the_same_marker),
		TEST(an_awaited_mount_does_not_displace_a_live_holder),
		TEST(a_gap_in_either_stream_ends_the_session),
		TEST(an_assert_takes_nothing_from_another_session),
		TEST(a_lock_as_old_as_the_clock_keeps_one_label),
		TEST(pages_of_any_size_list_each_lock_once),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
