/* What a refresh does, who shares it, and when it stays owed. */
#include "core/container_of.h"
#include "fs/cache/dentries.h"
#include "fs/cache/kernel.h"
#include "fs/cache/notices.h"
#include "fs/cache/refresh.h"
#include "tests/unit/layers_rig.h"

#include <sys/resource.h>

enum { SHARERS = 20, SIDE_BY_SIDE = 5 };

struct wish {
	struct refresh refresh;
	int result;
	atomic_int answers;
};

static struct handle *locked; /* it has pages */

static struct handle *open_and_read(const char *name)
{
	struct handle *handle = rig_open(rig_file(rig.tree.root, name), O_RDONLY);
	assert_int_equal(cache_before_io(&rig.cache, handle), 0);
	return handle;
}

static int plant(void **state)
{
	rig_start(INODE_KEYS);
	locked = open_and_read("locked");
	return 0;
}

static void on_done(struct refresh *refresh, int result)
{
	struct wish *wish = CONTAINER_OF(refresh, struct wish, refresh);
	wish->result = result;
	wish->answers++;
}

static struct job *prepare(struct wish *wish, uint64_t grants)
{
	wish->answers = 0;
	refresh_prepare(&wish->refresh, &rig.cache, locked, (struct freshness){ grants, rig.cache.suspicions },
			on_done);
	return &wish->refresh.job;
}

static int await_result(struct wish *wish)
{
	AWAIT(wish->answers > 0);
	assert_int_equal(wish->answers, 1);
	return wish->result;
}

static int refresh_for(uint64_t grants)
{
	struct wish wish;
	kernel_run(&rig.cache, prepare(&wish, grants));
	return await_result(&wish);
}

static bool is_owed(uint64_t grants)
{
	return refresh_is_needed(&rig.cache, locked, (struct freshness){ grants, rig.cache.suspicions });
}

/* Starts a refresh for grant 1 that hangs in the kernel until let_go. */
static void start_stuck(struct wish *wish)
{
	rig.notices[PAGES_DROPPED].stuck = true;
	pool_add(&rig.pool, prepare(wish, 1));
	AWAIT(rig.notices[PAGES_DROPPED].count == 1);
}

static void let_go(void)
{
	rig.notices[PAGES_DROPPED].stuck = false;
	rig_await_idle_pool();
}

static void cache_name_and_attributes(void)
{
	struct finding finding = rig_finding(rig.tree.root, "locked");
	assert_true(dentries_allow_name(&rig.cache, &finding, locked->node, NO_REVALIDATOR) > 0);
	assert_true(dentries_allow_attributes(&rig.cache, locked->node, finding.generation) > 0);
}

static void assert_each_revoked_once(void)
{
	assert_int_equal(rig_told(NAME_EXPIRED, rig.tree.root, "locked"), 1);
	assert_int_equal(rig_told(ATTRIBUTES_DROPPED, locked->node, ""), 1);
	assert_int_equal(rig_told(PAGES_DROPPED, locked->node, ""), 1);
}

static void it_revokes_what_was_used_and_no_more(void **state)
{
	cache_name_and_attributes();
	struct handle *read = open_and_read("read");
	rig_close(open_and_read("closed"));
	rig_open(rig_file(rig.tree.root, "unread"), O_RDONLY);
	assert_true(is_owed(1));
	assert_int_equal(refresh_for(1), 0);
	assert_false(is_owed(1));
	assert_each_revoked_once();
	assert_int_equal(rig_told(PAGES_DROPPED, read->node, ""), 1);
	assert_int_equal(rig.notices[PAGES_DROPPED].count, 2);

	assert_int_equal(cache_before_io(&rig.cache, read), 0);
	assert_int_equal(refresh_for(1), 0);
	assert_int_equal(rig_told(PAGES_DROPPED, read->node, ""), 1);
	assert_int_equal(refresh_for(2), 0);
	assert_int_equal(rig_told(PAGES_DROPPED, read->node, ""), 2);
	assert_each_revoked_once();
}

static void it_renews_the_sizes_that_have_changed(void **state)
{
	struct node *read = open_and_read("read")->node;
	struct node *appended = rig_open(rig_file(rig.tree.root, "appended"), O_WRONLY | O_APPEND)->node;
	rig_write("read", "1");
	rig_write("appended", "12");
	assert_int_equal(refresh_for(1), 0);
	assert_int_equal(read->kernel_size, 1);
	assert_int_equal(appended->kernel_size, 2);
	assert_int_equal(rig.stats_through_mount, 2);
	rig_write("locked", "123");
	assert_int_equal(refresh_for(2), 0);
	assert_int_equal(locked->node->kernel_size, 3);
}

static void it_renews_the_size_of_a_named_file_that_has_no_pages(void **state)
{
	struct node *named = rig_open(rig_file(rig.tree.root, "named"), O_RDONLY)->node;
	rig_write("named", "123");
	notices_take_file(&rig.cache, named->identity.inode);
	rig_move("named", "elsewhere"); /* the rig has no aliases */
	assert_int_equal(refresh_for(1), 0);
	assert_int_equal(named->kernel_size, 0);
	rig_move("elsewhere", "named");
	assert_int_equal(refresh_for(2), 0);
	assert_int_equal(named->kernel_size, 3);
}

static atomic_int measuring;

static int measure_once_all_have_begun(const struct policy *policy, int fd, off_t *ret_size)
{
	measuring++;
	AWAIT(measuring >= SIDE_BY_SIDE);
	*ret_size = 0;
	return 0;
}

static void a_remote_backing_is_asked_about_several_files_at_once(void **state)
{
	for (int i = 1; i < SIDE_BY_SIDE; i++)
		open_and_read((char[]){ (char)('a' + i), '\0' });
	rig.policy.is_remote = true;
	rig.policy.size = measure_once_all_have_begun;
	assert_int_equal(refresh_for(1), 0);
	assert_int_equal(measuring, SIDE_BY_SIDE);
}

static void a_suspect_write_makes_one_owed(void **state)
{
	assert_int_equal(refresh_for(1), 0);
	rig.cache.suspicions++;
	assert_true(is_owed(1));
	assert_int_equal(refresh_for(1), 0);
	assert_false(is_owed(1));
}

static void a_failed_one_stays_owed(void **state)
{
	static const enum notice_kind kinds[] = { NAME_EXPIRED, ATTRIBUTES_DROPPED, PAGES_DROPPED };
	for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++) {
		plant(NULL);
		cache_name_and_attributes();
		rig.notices[kinds[i]].result = -EIO;
		assert_int_equal(refresh_for(1), -EIO);
		assert_true(is_owed(1));
		rig.notices[kinds[i]].result = 0;
		assert_int_equal(refresh_for(1), 0);
		assert_int_equal(rig.notices[kinds[i]].count, 2);
		assert_false(is_owed(1));
		rig_stop();
	}
}

static int fail_to_measure(const struct policy *policy, int fd, off_t *ret_size)
{
	return -EIO;
}

static void a_size_that_cannot_be_read_stays_owed(void **state)
{
	rig.policy.size = fail_to_measure;
	assert_int_equal(refresh_for(1), -EIO);
	assert_true(is_owed(1));
}

static void a_size_that_cannot_be_renewed_fails_it(void **state)
{
	rig_write("locked", "123");
	struct rlimit usual;
	assert_int_equal(getrlimit(RLIMIT_NOFILE, &usual), 0);
	assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 0, usual.rlim_max }), 0);
	int r = refresh_for(1);
	assert_int_equal(setrlimit(RLIMIT_NOFILE, &usual), 0);
	assert_int_equal(r, -EMFILE);
	assert_true(is_owed(1));
}

static void a_file_that_has_lost_its_name_can_still_be_locked(void **state)
{
	rig_write("locked", "123");
	rig_move("locked", "elsewhere");
	assert_int_equal(refresh_for(1), 0);
	assert_true(is_owed(1));
}

static void one_that_is_withdrawn_before_it_begins_stays_owed(void **state)
{
	struct wish wish;
	struct job *job = prepare(&wish, 1);
	refresh_withdraw(&wish.refresh);
	kernel_run(&rig.cache, job);
	assert_int_equal(await_result(&wish), -ECANCELED);
	assert_int_equal(rig.notices[PAGES_DROPPED].count, 0);
	assert_true(is_owed(1));
}

static void one_that_is_withdrawn_from_the_queue_ends_at_once_and_stays_owed(void **state)
{
	struct wish leader, queued;
	start_stuck(&leader);
	kernel_run(&rig.cache, prepare(&queued, 2));
	refresh_withdraw(&queued.refresh);
	assert_int_equal(await_result(&queued), -ECANCELED);
	assert_true(is_owed(1));
	let_go();
	assert_int_equal(await_result(&leader), 0);
	refresh_withdraw(&leader.refresh);
	assert_false(is_owed(1));
	assert_true(is_owed(2));
}

/* They are queued from this thread, so none of them keeps a thread meanwhile. */
static uint64_t count_refreshes_with_sharers(uint64_t (*grant_of)(int sharer))
{
	uint64_t generation = rig.cache.generation;
	struct wish leader, sharers[SHARERS];
	start_stuck(&leader);
	rig.notices[PAGES_DROPPED].result = 0;
	for (int i = 0; i < SHARERS; i++) {
		kernel_run(&rig.cache, prepare(&sharers[i], grant_of(i)));
		assert_int_equal(sharers[i].answers, 0);
	}
	let_go();
	for (int i = 0; i < SHARERS; i++) {
		assert_int_equal(await_result(&sharers[i]), 0);
		assert_false(is_owed(grant_of(i)));
	}
	return rig.cache.generation - generation;
}

static uint64_t the_leaders_grant(int sharer)
{
	return 1;
}

static uint64_t a_later_grant(int sharer)
{
	return 2 + sharer;
}

static void grants_from_before_it_began_share_it(void **state)
{
	assert_int_equal(count_refreshes_with_sharers(the_leaders_grant), 1);
}

static void later_grants_share_the_next(void **state)
{
	assert_int_equal(count_refreshes_with_sharers(a_later_grant), 2);
}

static void a_failed_one_is_made_again_for_those_that_queued(void **state)
{
	rig.notices[PAGES_DROPPED].result = -EIO;
	assert_int_equal(count_refreshes_with_sharers(the_leaders_grant), 2);
}

static void refresh_short_of_memory(long count, bool lasting)
{
	plant(NULL);
	cache_name_and_attributes();
	allocations_fail_after(count, lasting);
	int r = refresh_for(1);
	allocations_succeed();
	assert_int_equal(r, allocations.failed ? -ENOMEM : 0);
	assert_int_equal(is_owed(1), r < 0);
	assert_int_equal(refresh_for(1), 0);
	assert_each_revoked_once();
	rig_stop();
}

static void one_that_is_short_of_memory_stays_owed(void **state)
{
	assert_true(allocations_fail_each(refresh_short_of_memory) >= 2);
}

static void resize_short_of_memory(long count, bool lasting)
{
	plant(NULL);
	rig_write("locked", "123");
	allocations_fail_after(count, lasting);
	int r = refresh_for(1);
	allocations_succeed();
	bool is_done = r == 0 || !is_owed(1);
	off_t kernel_size = locked->node->kernel_size;
	rig_stop();
	if (is_done && kernel_size != 3)
		fail_msg("allocation %ld failed: result %d, but the kernel's size is %ld", count, r, (long)kernel_size);
}

static void a_size_that_was_not_renewed_stays_owed(void **state)
{
	assert_true(allocations_fail_each(resize_short_of_memory) >= 4);
}

#define PLANTED_TEST(test) cmocka_unit_test_setup_teardown(test, plant, rig_teardown)

int main(void)
{
	const struct CMUnitTest tests[] = {
		PLANTED_TEST(it_revokes_what_was_used_and_no_more),
		PLANTED_TEST(it_renews_the_sizes_that_have_changed),
		PLANTED_TEST(it_renews_the_size_of_a_named_file_that_has_no_pages),
		PLANTED_TEST(a_remote_backing_is_asked_about_several_files_at_once),
		PLANTED_TEST(a_suspect_write_makes_one_owed),
		cmocka_unit_test(a_failed_one_stays_owed),
		PLANTED_TEST(a_size_that_cannot_be_read_stays_owed),
		PLANTED_TEST(a_size_that_cannot_be_renewed_fails_it),
		PLANTED_TEST(a_file_that_has_lost_its_name_can_still_be_locked),
		PLANTED_TEST(one_that_is_withdrawn_before_it_begins_stays_owed),
		PLANTED_TEST(one_that_is_withdrawn_from_the_queue_ends_at_once_and_stays_owed),
		PLANTED_TEST(grants_from_before_it_began_share_it),
		PLANTED_TEST(later_grants_share_the_next),
		PLANTED_TEST(a_failed_one_is_made_again_for_those_that_queued),
		cmocka_unit_test(one_that_is_short_of_memory_stays_owed),
		cmocka_unit_test(a_size_that_was_not_renewed_stays_owed),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
