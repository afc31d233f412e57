/* One member against scripted snapshots: the rare orders of events, and the waits to the millisecond. */
#include "core/key.h"
#include "server/authority/inspect.h"
#include "server/store/cluster/cluster.h"
#include "tests/unit/unit.h"

enum { OTHER = 1000, ABSENTEE = 2000, VALIDITY_MS = 2000, START_MS = 5000, STEP_MS = 250 };

static const struct cluster_config config = {
	.address = "self", .lease_ms = 10000, .validity_ms = VALIDITY_MS, .patience_ms = 9000
};

static struct cluster *cluster;
static struct authority *authority;
static struct cluster_snapshot etcd;
static const struct cluster_transaction *sent;
static int64_t now;

static uint64_t next_id(void *context)
{
	static uint64_t last;
	return ++last;
}

static void ignore_notice(void *context, bool warning, const char *text)
{
}

/* etcd holds one other member, which owns every slot. */
static int set_up(void **state)
{
	static const struct cluster_hooks hooks = { .new_id = next_id, .notice = ignore_notice };
	etcd = (struct cluster_snapshot){ .revision = 1, .sign_count = 1, .signs = { OTHER } };
	etcd.records.head = (struct cluster_head){ 7, 1, 1 };
	etcd.records.has_map = true;
	etcd.records.map = (struct cluster_map){ .service = 5, .epoch = 1, .lease_ms = config.lease_ms };
	map_add(&etcd.records.map, &(struct map_member){ .server = OTHER, .validity_ms = VALIDITY_MS, .address = "b" });
	now = START_MS;
	cluster = cluster_new(&config, &hooks);
	authority = authority_new(config.lease_ms, &(struct authority_hooks){ 0 });
	return cluster && authority ? 0 : -1;
}

static int tear_down(void **state)
{
	cluster_free(cluster);
	authority_free(authority);
	return 0;
}

static void send_after(int64_t ms)
{
	now += ms;
	sent = cluster_next(cluster, authority, now);
	assert_non_null(sent);
}

static void apply(void)
{
	if (!sent->writes.head.generation)
		return;
	etcd.revision++;
	etcd.records.head = sent->writes.head;
	if (sent->writes.has_map)
		map_copy(&etcd.records.map, &sent->writes.map);
	if (sent->announce)
		etcd.signs[etcd.sign_count++] = sent->server;
}

static void answer_after(int64_t ms)
{
	char error[ERROR_BYTES];
	now += ms;
	assert_int_equal(cluster_on_snapshot(cluster, authority, &etcd, now, error), 0);
}

static void exchange(int64_t ms_before, int64_t ms_on_the_way)
{
	send_after(ms_before);
	apply();
	answer_after(ms_on_the_way);
}

static void an_id_that_may_have_been_in_the_map_never_joins_again(void **state)
{
	exchange(0, 0);
	send_after(STEP_MS);
	uint64_t first = sent->server;
	cluster_on_failure(cluster, now);
	etcd.revision += 3;
	etcd.records.head.serial += 3;
	exchange(STEP_MS, 0);
	exchange(STEP_MS, 0);
	assert_true(cluster_is_member(cluster));
	assert_null(map_find(&etcd.records.map, first));
}

static void validity_counts_from_when_the_read_was_sent(void **state)
{
	exchange(0, 0);
	exchange(STEP_MS, VALIDITY_MS - 1);
	assert_true(authority_is_granting(authority, now));
	assert_false(authority_is_granting(authority, now + 1));
}

static void a_silent_members_slots_wait_from_when_the_mark_was_received(void **state)
{
	exchange(0, 0);
	exchange(STEP_MS, 0);
	etcd.signs[0] = 0;
	exchange(STEP_MS, 0);
	exchange(STEP_MS, 1000);
	assert_true(map_find(&etcd.records.map, OTHER)->gone);
	exchange(VALIDITY_MS + VALIDITY_MS / 8, 0);
	assert_int_equal(authority_owned_slots(authority), 0);
	exchange(STEP_MS, 0);
	assert_int_equal(authority_owned_slots(authority), ALL_SLOTS);
}

static void a_member_that_was_taken_for_dead_stops_using_its_id(void **state)
{
	struct authority_report report;
	exchange(0, 0);
	exchange(STEP_MS, 0);
	map_find(&etcd.records.map, sent->server)->gone = true;
	etcd.revision++;
	etcd.records.head.serial++;
	send_after(STEP_MS);
	answer_after(0);
	authority_report(authority, now, &report);
	assert_int_equal(report.server, 0);
}

static void a_drain_whose_heir_dies_is_called_off(void **state)
{
	exchange(0, 0);
	exchange(STEP_MS, 0);
	assert_true(cluster_drain(cluster));
	send_after(STEP_MS);
	apply();
	map_find(&etcd.records.map, sent->server)->owned = ALL_SLOTS << SLOT_COUNT / 2;
	map_find(&etcd.records.map, OTHER)->owned = ALL_SLOTS >> SLOT_COUNT / 2;
	map_find(&etcd.records.map, OTHER)->gone = true;
	answer_after(0);
	assert_true(map_find(&etcd.records.map, sent->server)->draining);
	assert_false(cluster_drain(cluster));
	exchange(STEP_MS, 0);
	assert_false(map_find(&etcd.records.map, sent->server)->draining);
}

static void the_last_write_takes_pending_tasks_along(void **state)
{
	enum { SESSION = 1 };
	exchange(0, 0);
	exchange(STEP_MS, 0);
	struct bucket *stored = &etcd.records.buckets[bucket_of(SESSION)];
	assert_int_equal(bucket_set(stored, SESSION, ROSTER_LISTED), 0);
	etcd.records.has_buckets = BUCKET_BIT(bucket_of(SESSION));
	exchange(STEP_MS, 0);
	etcd.records.has_buckets = 0;
	assert_true(authority_evict(authority, SESSION, now));
	assert_null(cluster_next(cluster, authority, now));
	cluster_stop(cluster);
	send_after(STEP_MS);
	assert_int_equal(bucket_get(&sent->writes.buckets[bucket_of(SESSION)], SESSION), ROSTER_REVOKED);
}

static void publish_map(void)
{
	etcd.revision++;
	etcd.records.head.serial++;
	etcd.records.map.epoch++;
	send_after(STEP_MS);
	answer_after(0);
}

/* The member joins, and is handed its share with word that the one session on the roster has nothing there. */
static struct map_member *receive_share_with_an_absentee(void)
{
	struct cluster_map *map = &etcd.records.map;
	exchange(0, 0);
	exchange(STEP_MS, 0);
	assert_int_equal(authority_roster(authority, ABSENTEE, ROSTER_LISTED, now), 0);
	struct map_member *self = map_find(map, sent->server);
	map_hand_over(map, map_find(map, OTHER), self->share);
	absentees_add(&map->absentees, ABSENTEE, self->share);
	publish_map();
	assert_int_not_equal(authority_owned_slots(authority), 0);
	assert_int_equal(authority_recovering_slots(authority), 0);
	return self;
}

static void an_absentee_is_awaited_in_slots_that_were_served_since(void **state)
{
	struct map_member *self = receive_share_with_an_absentee(), *other = map_find(&etcd.records.map, OTHER);
	uint64_t slots = self->owned;
	self->share = 0;
	other->share = ALL_SLOTS;
	other->ready = true;
	publish_map();
	assert_int_equal(authority_owned_slots(authority), 0);
	self->share = slots;
	other->share = ~slots;
	publish_map();
	assert_int_equal(authority_recovering_slots(authority), slots);
}

static void absentees_end_with_their_slots_owner(void **state)
{
	map_remove(&etcd.records.map, receive_share_with_an_absentee());
	assert_int_equal(etcd.records.map.absentees.count, 0);
}

static void absentees_are_not_passed_on_after_a_write_of_unknown_outcome(void **state)
{
	receive_share_with_an_absentee();
	assert_true(cluster_drain(cluster));
	exchange(STEP_MS, 0);
	map_find(&etcd.records.map, OTHER)->ready = true;
	publish_map();
	send_after(STEP_MS);
	assert_int_equal(sent->writes.map.absentees.count, 1);
	cluster_on_failure(cluster, now);
	publish_map();
	send_after(STEP_MS);
	assert_true(sent->writes.has_map);
	assert_int_equal(sent->writes.map.absentees.count, 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(an_id_that_may_have_been_in_the_map_never_joins_again, set_up,
						tear_down),
		cmocka_unit_test_setup_teardown(validity_counts_from_when_the_read_was_sent, set_up, tear_down),
		cmocka_unit_test_setup_teardown(a_silent_members_slots_wait_from_when_the_mark_was_received, set_up,
						tear_down),
		cmocka_unit_test_setup_teardown(a_member_that_was_taken_for_dead_stops_using_its_id, set_up, tear_down),
		cmocka_unit_test_setup_teardown(a_drain_whose_heir_dies_is_called_off, set_up, tear_down),
		cmocka_unit_test_setup_teardown(the_last_write_takes_pending_tasks_along, set_up, tear_down),
		cmocka_unit_test_setup_teardown(an_absentee_is_awaited_in_slots_that_were_served_since, set_up,
						tear_down),
		cmocka_unit_test_setup_teardown(absentees_end_with_their_slots_owner, set_up, tear_down),
		cmocka_unit_test_setup_teardown(absentees_are_not_passed_on_after_a_write_of_unknown_outcome, set_up,
						tear_down),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
