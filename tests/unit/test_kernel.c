/* Which threads wait for the kernel, and for how long. */
#include "fs/cache/kernel.h"
#include "tests/unit/layers_rig.h"

enum { PATIENCE_MS = 300 };

static struct node *file;
static atomic_int drops; /* that have ended well */

static int plant(void **state)
{
	rig_start(INODE_KEYS);
	file = rig_file(rig.tree.root, "f");
	drops = 0;
	return 0;
}

static void drop(struct cache *cache, struct node *node, off_t end)
{
	if (kernel_invalidate(cache, node, end) == 0)
		drops++;
}

static void run_drop(void *unused)
{
	if (kernel_run_on(&rig.cache, file, drop, 0) < 0)
		abort();
}

static void try_drop(void *unused)
{
	kernel_try_on(&rig.cache, file, drop, 0, PATIENCE_MS);
}

static void only_so_many_workers_wait_and_the_pool_does_the_rest(void **state)
{
	static struct background workers[MOST_WAITING_WORKERS], one_more;
	rig.notices[PAGES_DROPPED].stuck = true;
	for (int i = 0; i < MOST_WAITING_WORKERS; i++)
		background_start(&workers[i], run_drop, NULL);
	AWAIT(rig.notices[PAGES_DROPPED].count == MOST_WAITING_WORKERS);
	background_start(&one_more, run_drop, NULL);
	background_join(&one_more);
	for (int i = 0; i < MOST_WAITING_WORKERS; i++)
		assert_false(workers[i].ended);

	rig.notices[PAGES_DROPPED].stuck = false;
	for (int i = 0; i < MOST_WAITING_WORKERS; i++)
		background_join(&workers[i]);
	AWAIT(drops == MOST_WAITING_WORKERS + 1);
	assert_int_equal(rig.cache.kernel.waiting_workers, 0);
}

static void a_try_is_awaited_only_so_long_and_still_ends(void **state)
{
	rig.notices[PAGES_DROPPED].stuck = true;
	struct background worker;
	background_start(&worker, try_drop, NULL);
	AWAIT(rig.awaited_ms != 0);
	assert_int_equal(rig.awaited_ms, rig.awake_ms + PATIENCE_MS);
	rig.awake_ms += PATIENCE_MS;
	background_join(&worker);
	assert_int_equal(drops, 0);
	rig.notices[PAGES_DROPPED].stuck = false;
	AWAIT(drops == 1);
}

static void tries_that_are_still_awaited_turn_no_other_away(void **state)
{
	struct background workers[MOST_OVERDUE_TASKS + 1];
	rig.notices[PAGES_DROPPED].stuck = true;
	for (int i = 0; i <= MOST_OVERDUE_TASKS; i++) {
		rig.awaited_ms = 0;
		rig.awake_ms++;
		background_start(&workers[i], try_drop, NULL);
		AWAIT(rig.awaited_ms == rig.awake_ms + PATIENCE_MS || workers[i].ended);
	}
	rig.notices[PAGES_DROPPED].stuck = false;
	for (int i = 0; i <= MOST_OVERDUE_TASKS; i++)
		background_join(&workers[i]);
	assert_int_equal(drops, MOST_OVERDUE_TASKS + 1);
}

static void overdue_tries_turn_others_away_until_they_end(void **state)
{
	rig.notices[PAGES_DROPPED].stuck = true;
	for (int i = 0; i <= MOST_OVERDUE_TASKS; i++)
		assert_false(kernel_try_on(&rig.cache, file, drop, 0, 0));
	rig.notices[PAGES_DROPPED].stuck = false;
	rig_await_idle_pool();
	assert_int_equal(drops, MOST_OVERDUE_TASKS);
	assert_true(kernel_try_on(&rig.cache, file, drop, 0, PATIENCE_MS));
}

static void a_file_that_the_kernel_has_forgotten_needs_no_drop(void **state)
{
	rig.notices[PAGES_DROPPED].result = -ENOENT;
	assert_int_equal(kernel_invalidate(&rig.cache, file, 0), 0);
}

static void a_mount_that_is_releasing_ends_its_calls_and_makes_no_more(void **state)
{
	rig.phase = MOUNT_PUBLISHING;
	rig.notices[PAGES_DROPPED].stuck = true;
	struct background worker;
	background_start(&worker, run_drop, NULL);
	AWAIT(rig.notices[PAGES_DROPPED].count == 1);
	rig.phase = MOUNT_RELEASING;
	assert_int_equal(kernel_invalidate(&rig.cache, file, 0), -ENOTCONN);
	assert_int_equal(rig.cache.kernel.calls, 1);
	rig.notices[PAGES_DROPPED].stuck = false;
	kernel_drain(&rig.cache);
	assert_int_equal(rig.cache.kernel.calls, 0);
	background_join(&worker);
	assert_int_equal(rig.notices[PAGES_DROPPED].count, 1);
}

static void drop_short_of_memory(long count, bool lasting)
{
	plant(NULL);
	allocations_fail_after(count, lasting);
	int r = kernel_run_on(&rig.cache, file, drop, 0);
	assert_int_equal(r, allocations.failed ? -ENOMEM : 0);
	try_drop(NULL);
	assert_int_equal(drops, 2 - allocations.failed);
	rig_stop();
}

static void lack_of_memory_does_nothing(void **state)
{
	assert_int_equal(allocations_fail_each(drop_short_of_memory), 2);
}

#define PLANTED_TEST(test) cmocka_unit_test_setup_teardown(test, plant, rig_teardown)

int main(void)
{
	const struct CMUnitTest tests[] = {
		PLANTED_TEST(only_so_many_workers_wait_and_the_pool_does_the_rest),
		PLANTED_TEST(a_try_is_awaited_only_so_long_and_still_ends),
		PLANTED_TEST(tries_that_are_still_awaited_turn_no_other_away),
		PLANTED_TEST(overdue_tries_turn_others_away_until_they_end),
		PLANTED_TEST(a_file_that_the_kernel_has_forgotten_needs_no_drop),
		PLANTED_TEST(a_mount_that_is_releasing_ends_its_calls_and_makes_no_more),
		cmocka_unit_test(lack_of_memory_does_nothing),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
