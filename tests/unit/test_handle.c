/* The table of handles, and users' shares of it. */
#include "tests/unit/layers_rig.h"

enum { LIMIT = 16, ALICE = 1000, BOB = 1001 };

static struct handle *reserved[LIMIT + 1];
static size_t reserved_count;

/* Returns how many the user got before `refusal`. */
static int reserve_all(uid_t uid, int refusal)
{
	for (int count = 0;; count++) {
		assert_true(reserved_count <= LIMIT);
		int r = handle_reserve(&rig.tree, uid, &reserved[reserved_count]);
		if (r < 0) {
			assert_int_equal(r, refusal);
			return count;
		}
		reserved_count++;
	}
}

static void return_all(void)
{
	while (reserved_count > 0)
		handle_unref(&rig.tree, reserved[--reserved_count]);
}

static void each_user_gets_half_of_what_is_left_and_root_the_rest(void **state)
{
	rig.config.allow_other = true;
	rig.tree.handles.limit = LIMIT;
	for (int round = 0; round < 2; round++) {
		assert_int_equal(reserve_all(ALICE, -EMFILE), LIMIT / 2);
		assert_int_equal(reserve_all(BOB, -EMFILE), LIMIT / 4);
		assert_int_equal(reserve_all(0, -ENFILE), LIMIT / 4);
		assert_int_equal(reserve_all(BOB + 1, -ENFILE), 0);
		return_all();
	}
}

static void the_only_user_gets_all(void **state)
{
	rig.tree.handles.limit = LIMIT;
	assert_int_equal(reserve_all(ALICE, -ENFILE), LIMIT);
	return_all();
}

static void the_latest_handle_is_found_and_no_id_is_reused(void **state)
{
	struct node *file = rig_file(rig.tree.root, "f");
	assert_null(handle_latest(&rig.tree, file));
	struct handle *first = rig_open(file, O_RDONLY);
	struct handle *second = rig_open(file, O_RDONLY);
	uint64_t second_id = second->id;
	assert_ptr_equal(handle_latest(&rig.tree, file), second);
	rig_close(second);
	assert_true(fcntl(second->fd, F_GETFD) >= 0);
	handle_unref(&rig.tree, second);
	assert_ptr_equal(handle_latest(&rig.tree, file), first);
	handle_unref(&rig.tree, first);
	assert_true(rig_open(file, O_RDONLY)->id > second_id);
}

static void await_closing(void *node)
{
	handles_await_closing(&rig.tree, node);
}

static void only_a_flushed_handle_is_awaited_and_not_for_ever(void **state)
{
	struct node *file = rig_file(rig.tree.root, "f");
	struct handle *handle = rig_open(file, O_RDONLY);
	struct background waiter;
	background_start(&waiter, await_closing, file);
	background_join(&waiter);
	assert_int_equal(rig.awaited_ms, 0);

	handle->flushed = true;
	background_start(&waiter, await_closing, file);
	AWAIT(rig.awaited_ms > rig.awake_ms);
	rig.awake_ms = rig.awaited_ms;
	background_join(&waiter);

	background_start(&waiter, await_closing, file);
	AWAIT(rig.awaited_ms > rig.awake_ms);
	rig_close(handle);
	background_join(&waiter);
}

static void reserve_short_of_memory(long count, bool lasting)
{
	rig_start(INODE_KEYS);
	rig.config.allow_other = true;
	rig.tree.handles.limit = LIMIT;
	struct handle *handle = NULL;
	allocations_fail_after(count, lasting);
	int r = handle_reserve(&rig.tree, ALICE, &handle);
	allocations_succeed();
	assert_int_equal(r, allocations.failed ? -ENOMEM : 0);
	handle_unref(&rig.tree, handle);
	assert_int_equal(reserve_all(ALICE, -EMFILE), LIMIT / 2);
	assert_int_equal(reserve_all(0, -ENFILE), LIMIT / 2);
	return_all();
	rig_stop();
}

static void a_failed_reservation_takes_no_share(void **state)
{
	assert_true(allocations_fail_each(reserve_short_of_memory) >= 2);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(each_user_gets_half_of_what_is_left_and_root_the_rest),
		RIG_TEST(the_only_user_gets_all),
		RIG_TEST(the_latest_handle_is_found_and_no_id_is_reused),
		RIG_TEST(only_a_flushed_handle_is_awaited_and_not_for_ever),
		cmocka_unit_test(a_failed_reservation_takes_no_share),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
