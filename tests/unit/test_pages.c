/* When an open keeps the kernel's pages, and when they may be dirty. */
#include "fs/cache/notices.h"
#include "fs/cache/pages.h"
#include "tests/unit/layers_rig.h"

enum { SERVER_NOW_S = 5000 };

static const struct stat old = { .st_ctim.tv_sec = 1000, .st_size = 10 };
static struct node *file;

/* Opens the file, reads it and closes it. Returns whether the kernel was to keep its pages. */
static bool keeps(struct stat attributes)
{
	struct fuse_file_info info = { .flags = O_RDONLY };
	struct handle *handle = rig_open_with(file, &attributes, &info);
	assert_int_equal(cache_before_io(&rig.cache, handle), 0);
	rig_close(handle);
	return info.keep_cache;
}

static void change_elsewhere(void)
{
	notices_take_file(&rig.cache, file->identity.inode);
}

/* The kernel has no pages at the first open. */
static int cache_a_file(void **state)
{
	rig_start(INODE_KEYS);
	server_clock_observe(&rig.cache.pages.server_clock, (struct timespec){ .tv_sec = SERVER_NOW_S });
	file = rig_file(rig.tree.root, "f");
	assert_true(keeps(old));
	assert_true(keeps(old));
	return 0;
}

static void a_changed_time_or_size_drops_them_once(void **state)
{
	struct stat changed = old;
	changed.st_ctim.tv_nsec++;
	assert_false(keeps(changed));
	assert_true(keeps(changed));
	changed.st_size++;
	assert_false(keeps(changed));
	assert_true(keeps(changed));
}

/* By this host's clock, it is decades old. */
static void a_recent_time_proves_nothing_until_the_servers_clock_has_passed_it(void **state)
{
	struct stat recent = { .st_ctim.tv_sec = SERVER_NOW_S };
	assert_false(keeps(recent));
	rig.awake_ms += 1500;
	assert_false(keeps(recent));
	rig.awake_ms += 1000;
	assert_false(keeps(recent));
	assert_true(keeps(recent));
}

static void a_time_that_programs_can_set_says_nothing_of_the_servers_clock(void **state)
{
	rig_start(NO_IDENTITY);
	file = rig_file(rig.tree.root, "postdated");
	keeps((struct stat){ .st_ctim.tv_sec = SERVER_NOW_S });
	file = rig_file(rig.tree.root, "f");
	keeps(old);
	assert_false(keeps(old));
	rig_stop();
}

static void a_closed_file_keeps_them_through_a_refresh_unless_a_notice_names_it(void **state)
{
	rig.cache.generation++;
	notices_take_file(&rig.cache, file->identity.inode + 1);
	assert_true(keeps(old));
	change_elsewhere();
	assert_false(keeps(old));
	assert_true(keeps(old));
	notices_take_everything(&rig.cache);
	assert_false(keeps(old));
}

static void a_file_that_closes_before_the_refresh_has_still_been_named(void **state)
{
	struct handle *handle = rig_open_with(file, &old, &(struct fuse_file_info){ 0 });
	change_elsewhere();
	rig_close(handle);
	assert_false(keeps(old));
}

static void only_a_close_proves_that_they_were_dropped(void **state)
{
	change_elsewhere();
	struct handle *first = rig_open_with(file, &old, &(struct fuse_file_info){ 0 });
	assert_false(keeps(old));
	assert_true(keeps(old));
	rig_close(first);
}

static void an_earlier_open_proves_nothing_about_a_later_change(void **state)
{
	const struct stat changed = { .st_ctim.tv_sec = 2000 };
	struct handle *earlier = rig_open_with(file, &old, &(struct fuse_file_info){ 0 });
	rig_open_with(file, &changed, &(struct fuse_file_info){ 0 });
	rig_close(earlier);
	assert_false(keeps(changed));
}

static void an_open_whose_reply_failed_drops_nothing(void **state)
{
	change_elsewhere();
	struct handle *handle = rig_open_with(file, &old, &(struct fuse_file_info){ 0 });
	pages_close(&rig.cache, handle, false);
	handle_unref(&rig.tree, handle);
	assert_false(keeps(old));
}

static void a_possible_successor_is_read_past_the_cache(void **state)
{
	for (enum rig_scheme scheme = 0; scheme < RIG_SCHEMES; scheme++) {
		rig_start(scheme);
		rig.cache.kernel.maps_uncached = true;
		server_clock_observe(&rig.cache.pages.server_clock, (struct timespec){ .tv_sec = SERVER_NOW_S });
		file = rig_file(rig.tree.root, "f");
		struct fuse_file_info first = { 0 }, same = { 0 }, changed = { 0 };
		rig_open_with(file, &old, &first);
		rig_open_with(file, &old, &same);
		rig_open_with(file, &(struct stat){ .st_ctim.tv_sec = 2000 }, &changed);
		assert_false(first.direct_io);
		assert_false(same.direct_io);
		assert_int_equal(changed.direct_io, scheme == NO_IDENTITY);
		rig_stop();
	}
}

static void only_what_can_be_mapped_for_writing_is_written_back(void **state)
{
	rig_open_with(file, &old, &(struct fuse_file_info){ .flags = O_WRONLY });
	assert_int_equal(pages_write_back(&rig.cache, file), 0);
	assert_int_equal(rig_told(PAGES_DROPPED, file, ""), 0);

	rig_open_with(file, &old, &(struct fuse_file_info){ .flags = O_RDWR });
	rig.notices[PAGES_DROPPED].result = -EIO;
	assert_int_equal(pages_write_back(&rig.cache, file), -EIO);
	assert_true(pages_may_be_dirty(file));
	rig.notices[PAGES_DROPPED].result = 0;
	pages_of(file)->error = -ENOSPC;
	assert_int_equal(pages_write_back(&rig.cache, file), -ENOSPC);
	assert_false(pages_may_be_dirty(file));
}

static void a_release_that_the_stop_has_overtaken_fails_only_if_the_kernel_has_pages(void **state)
{
	rig_open_with(file, &old, &(struct fuse_file_info){ .flags = O_RDWR });
	rig.phase = MOUNT_RELEASING;
	assert_int_equal(pages_write_back(&rig.cache, file), -ENOTCONN);
	rig.is_unmounted = true;
	assert_int_equal(pages_write_back(&rig.cache, file), 0);
}

static void drop(void *result)
{
	*(int *)result = pages_drop(&rig.cache, file);
}

static void a_page_that_is_read_during_a_drop_still_counts(void **state)
{
	struct handle *handle = rig_open_with(file, &old, &(struct fuse_file_info){ .flags = O_RDWR });
	rig.notices[PAGES_DROPPED].stuck = true;
	int result;
	struct background dropper;
	background_start(&dropper, drop, &result);
	AWAIT(rig.notices[PAGES_DROPPED].count == 1);
	assert_true(pages_may_be_dirty(file));
	assert_int_equal(cache_before_io(&rig.cache, handle), 0);
	rig.notices[PAGES_DROPPED].stuck = false;
	background_join(&dropper);
	assert_int_equal(result, 0);
	assert_true(pages_may_be_dirty(file));
}

static int backing_refreshes;

static int refresh_at_second_try(const struct policy *policy, int fd)
{
	return ++backing_refreshes == 1 ? -EIO : 0;
}

static void a_descriptor_passes_the_backings_cache_once_in_a_generation(void **state)
{
	rig.policy.refresh_file = refresh_at_second_try;
	struct handle *handle = rig_open(file, O_RDONLY);
	assert_int_equal(cache_before_io(&rig.cache, handle), -EIO);
	assert_int_equal(cache_before_io(&rig.cache, handle), 0);
	assert_int_equal(cache_before_io(&rig.cache, handle), 0);
	assert_int_equal(backing_refreshes, 2);
	rig.cache.generation++;
	assert_int_equal(cache_before_io(&rig.cache, handle), 0);
	assert_int_equal(backing_refreshes, 3);
}

#define CACHED_TEST(test) cmocka_unit_test_setup_teardown(test, cache_a_file, rig_teardown)

int main(void)
{
	const struct CMUnitTest tests[] = {
		CACHED_TEST(a_changed_time_or_size_drops_them_once),
		CACHED_TEST(a_recent_time_proves_nothing_until_the_servers_clock_has_passed_it),
		cmocka_unit_test(a_time_that_programs_can_set_says_nothing_of_the_servers_clock),
		CACHED_TEST(a_closed_file_keeps_them_through_a_refresh_unless_a_notice_names_it),
		CACHED_TEST(a_file_that_closes_before_the_refresh_has_still_been_named),
		CACHED_TEST(only_a_close_proves_that_they_were_dropped),
		CACHED_TEST(an_earlier_open_proves_nothing_about_a_later_change),
		CACHED_TEST(an_open_whose_reply_failed_drops_nothing),
		cmocka_unit_test(a_possible_successor_is_read_past_the_cache),
		CACHED_TEST(only_what_can_be_mapped_for_writing_is_written_back),
		CACHED_TEST(a_release_that_the_stop_has_overtaken_fails_only_if_the_kernel_has_pages),
		CACHED_TEST(a_page_that_is_read_during_a_drop_still_counts),
		CACHED_TEST(a_descriptor_passes_the_backings_cache_once_in_a_generation),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
