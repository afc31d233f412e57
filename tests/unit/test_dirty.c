/* Publishing the handles that have been written. */
#include "fs/cache/dirty.h"
#include "fs/cache/late_error.h"
#include "tests/unit/layers_rig.h"

static struct handle *one, *other;

static struct {
	atomic_int publishes, result;
	atomic_bool stuck;
} backing;

static int publish(int fd)
{
	backing.publishes++;
	while (backing.stuck)
		usleep(AWAIT_POLL_US);
	return backing.result;
}

static int write_two_files(void **state)
{
	rig_start(INODE_KEYS);
	rig.policy.publish = publish;
	backing.publishes = 0;
	backing.result = 0;
	one = rig_open(rig_file(rig.tree.root, "one"), O_WRONLY);
	other = rig_open(rig_file(rig.tree.root, "other"), O_WRONLY);
	assert_false(dirty_any(&rig.cache));
	cache_after_write(&rig.cache, one, 1);
	cache_after_write(&rig.cache, one, 2);
	cache_after_write(&rig.cache, other, 1);
	return 0;
}

static void each_written_handle_is_published_once(void **state)
{
	assert_int_equal(dirty_publish_all(&rig.cache, one->node), 0);
	assert_int_equal(backing.publishes, 1);
	assert_true(dirty_any(&rig.cache));
	assert_int_equal(dirty_publish_all(&rig.cache, NULL), 0);
	assert_false(dirty_any(&rig.cache));
	assert_int_equal(dirty_publish_and_report(&rig.cache, one), 0);
	assert_int_equal(backing.publishes, 2);
}

static void a_failure_stops_no_other_and_is_kept_for_the_close(void **state)
{
	backing.result = -ENOSPC;
	assert_int_equal(dirty_publish_all(&rig.cache, NULL), -ENOSPC);
	assert_int_equal(backing.publishes, 2);
	backing.result = 0;
	cache_after_write(&rig.cache, one, 3);
	assert_int_equal(dirty_publish_and_report(&rig.cache, one), -ENOSPC);
	assert_int_equal(late_error_take_for_fsync(&rig.cache, one, 1), -ENOSPC);
	assert_int_equal(dirty_publish_and_report(&rig.cache, one), 0);
	assert_int_equal(dirty_publish_and_report(&rig.cache, other), -ENOSPC);
}

enum { WRITER = 100, STRANGER = 200 };

static void fail_both(void)
{
	late_error_note_writer(&rig.cache, one, WRITER);
	backing.result = -EDQUOT;
	assert_int_equal(dirty_publish_all(&rig.cache, NULL), -EDQUOT);
}

static void only_the_writer_hears_of_a_failure(void **state)
{
	fail_both();
	assert_int_equal(late_error_take_for_unlock(&rig.cache, 0, STRANGER), 0);
	assert_int_equal(late_error_take_for_close(&rig.cache, one, STRANGER), 0);
	assert_int_equal(late_error_take_for_unlock(&rig.cache, 0, WRITER), -EDQUOT);
	assert_int_equal(late_error_take_for_unlock(&rig.cache, 0, WRITER), 0);
	assert_int_equal(late_error_take_for_close(&rig.cache, one, WRITER), -EDQUOT);
	assert_int_equal(late_error_take_for_unlock(&rig.cache, other->id, STRANGER), -EDQUOT);
	assert_false(late_error_any(&rig.cache));
}

static void a_writer_among_many_still_hears_at_its_close(void **state)
{
	fail_both();
	for (int i = 1; i <= KNOWN_WRITERS; i++)
		late_error_note_writer(&rig.cache, one, WRITER + i);
	assert_int_equal(late_error_take_for_close(&rig.cache, one, WRITER), -EDQUOT);
}

static void a_released_handle_is_never_listed(void **state)
{
	late_error_close(&rig.cache, one);
	fail_both();
	late_error_close(&rig.cache, other);
	assert_false(late_error_any(&rig.cache));
}

static void publish_one(void *result)
{
	*(int *)result = dirty_publish(&rig.cache, one);
}

static void a_write_during_a_publish_needs_another(void **state)
{
	assert_int_equal(dirty_publish(&rig.cache, other), 0);
	backing.stuck = true;
	int result;
	struct background publisher;
	background_start(&publisher, publish_one, &result);
	AWAIT(backing.publishes == 2);
	bool was_dirty_meanwhile = dirty_any(&rig.cache);
	cache_after_write(&rig.cache, one, 3);
	backing.stuck = false;
	background_join(&publisher);
	assert_int_equal(result, 0);
	assert_true(was_dirty_meanwhile);
	assert_int_equal(dirty_publish_all(&rig.cache, NULL), 0);
	assert_int_equal(backing.publishes, 3);
}

static void publish_short_of_memory(long count, bool lasting)
{
	write_two_files(NULL);
	allocations_fail_after(count, lasting);
	int r = dirty_publish_all(&rig.cache, NULL);
	allocations_succeed();
	assert_int_equal(r, allocations.failed ? -ENOMEM : 0);
	assert_int_equal(dirty_any(&rig.cache), r < 0);
	assert_int_equal(dirty_publish_all(&rig.cache, NULL), 0);
	assert_int_equal(backing.publishes, 2);
	rig_stop();
}

static void lack_of_memory_leaves_them_dirty(void **state)
{
	assert_true(allocations_fail_each(publish_short_of_memory) >= 1);
}

#define WRITTEN_TEST(test) cmocka_unit_test_setup_teardown(test, write_two_files, rig_teardown)

int main(void)
{
	const struct CMUnitTest tests[] = {
		WRITTEN_TEST(each_written_handle_is_published_once),
		WRITTEN_TEST(a_failure_stops_no_other_and_is_kept_for_the_close),
		WRITTEN_TEST(only_the_writer_hears_of_a_failure),
		WRITTEN_TEST(a_writer_among_many_still_hears_at_its_close),
		WRITTEN_TEST(a_released_handle_is_never_listed),
		WRITTEN_TEST(a_write_during_a_publish_needs_another),
		cmocka_unit_test(lack_of_memory_leaves_them_dirty),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
