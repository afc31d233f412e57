#include "core/key.h"
#include "server/store/cluster/map.h"
#include "tests/unit/unit.h"

static struct cluster_map map;

static int count_of(uint64_t slots)
{
	return __builtin_popcountll(slots);
}

static struct map_member *add(uint64_t server)
{
	map_add(&map, &(struct map_member){ .server = server });
	return map_find(&map, server);
}

/* Returns how many slots moved. */
static int hand_everything_over(void)
{
	int moved = 0;
	for (size_t i = 0; i < map.count; i++)
		map.members[i].ready = true;
	for (size_t i = 0; i < map.count; i++) {
		uint64_t slots = map_awaited(&map, &map.members[i]);
		moved += count_of(slots);
		map_hand_over(&map, &map.members[i], slots);
	}
	return moved;
}

static void assert_even(void)
{
	uint64_t all = 0;
	for (const struct map_member *member = map.members; member < map.members + map.count; member++) {
		assert_int_equal(member->owned, member->share);
		assert_in_range(count_of(member->owned), SLOT_COUNT / map.count, (SLOT_COUNT - 1) / map.count + 1);
		assert_int_equal(all & member->owned, 0);
		all |= member->owned;
	}
	assert_int_equal(all, ALL_SLOTS);
}

static int grow_to(size_t count)
{
	int moved = 0;
	while (map.count < count) {
		add(map.count + 1);
		moved = hand_everything_over();
	}
	return moved;
}

static int start_empty(void **state)
{
	map.count = 0;
	return 0;
}

static void a_join_moves_only_the_newcomers_share(void **state)
{
	grow_to(1);
	for (size_t count = 2; count <= LIMIT_MEMBERS; count++) {
		assert_int_equal(grow_to(count), SLOT_COUNT / count);
		assert_even();
	}
}

static void a_removal_moves_only_the_leavers_slots(void **state)
{
	for (grow_to(LIMIT_MEMBERS); map.count > 1;) {
		map_remove(&map, &map.members[map.count * 5 / 7]);
		assert_int_equal(hand_everything_over(), 0);
		assert_even();
	}
}

static void slots_wait_until_their_heir_is_ready(void **state)
{
	struct map_member *first = add(1), *second = add(2);
	assert_int_equal(map_incoming(&map, second), second->share);
	assert_int_equal(map_awaited(&map, first), 0);
	second->ready = true;
	assert_int_equal(map_awaited(&map, first), second->share);
}

static void a_gone_member_keeps_its_slots_until_it_is_removed(void **state)
{
	grow_to(2);
	uint64_t slots = map.members[0].owned;
	map.members[0].gone = true;
	map_rebalance(&map);
	assert_int_equal(map.members[0].owned, slots);
	assert_int_equal(map.members[1].owned, ~slots);
	map_remove(&map, &map.members[0]);
	assert_even();
}

static void draining_members_serve_on_while_nobody_else_can(void **state)
{
	grow_to(2);
	map.members[0].draining = map.members[1].draining = true;
	map_rebalance(&map);
	assert_false(map_has_heir(&map, 1));
	assert_even();
	assert_int_equal(add(3)->share, ALL_SLOTS);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup(a_join_moves_only_the_newcomers_share, start_empty),
		cmocka_unit_test_setup(a_removal_moves_only_the_leavers_slots, start_empty),
		cmocka_unit_test_setup(slots_wait_until_their_heir_is_ready, start_empty),
		cmocka_unit_test_setup(a_gone_member_keeps_its_slots_until_it_is_removed, start_empty),
		cmocka_unit_test_setup(draining_members_serve_on_while_nobody_else_can, start_empty),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
