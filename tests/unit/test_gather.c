/* Small writes that are sent together. */
#include "fs/cache/dirty.h"
#include "fs/cache/gather.h"
#include "fs/cache/late_error.h"
#include "tests/unit/layers_rig.h"

enum { DELAY_MS = 500, TIMEOUT_MS = 5000, WRITER = 100, RIVAL = 200 };

static struct handle *journal, *database;
static atomic_int fence_result, fence_checks;
static atomic_bool fence_stuck;

static int check_fence(void *context, struct handle *handle, const struct fence_caller *writer)
{
	fence_checks++;
	while (fence_stuck)
		usleep(AWAIT_POLL_US);
	return fence_result;
}

static int open_two_files(void **state)
{
	rig_start(INODE_KEYS);
	rig.policy.gathers_writes = true;
	rig.config.write_delay_ms = DELAY_MS;
	rig.config.session.timeout_ms = TIMEOUT_MS;
	rig.cache.setup.check_fence = check_fence;
	fence_result = fence_checks = 0;
	journal = rig_open(rig_file(rig.tree.root, "journal"), O_WRONLY);
	database = rig_open(rig_file(rig.tree.root, "database"), O_WRONLY);
	return 0;
}

/* Returns whether it was gathered. */
static bool offer(struct small_write write)
{
	write.size = strlen(write.data);
	write.process = write.thread;
	if (!gather_suits(&rig.cache, &write))
		return false;
	bool taken = gather_extend(&rig.cache, &write);
	if (!taken) {
		gather_send_before_change(&rig.cache, write.process, write.thread, write.handle->node);
		taken = gather_begin(&rig.cache, &write, malloc(1));
	}
	if (taken)
		cache_after_write(&rig.cache, write.handle, write.offset + (off_t)write.size);
	return taken;
}

static void write_at(struct handle *handle, const char *text, off_t offset)
{
	assert_true(offer((struct small_write){ .handle = handle, .data = text, .offset = offset, .thread = WRITER }));
}

static bool has(const char *name, const char *expected)
{
	char text[32] = "";
	int fd = openat(rig.backing_fd, name, O_RDONLY | O_CLOEXEC);
	assert_true(read(fd, text, sizeof text - 1) >= 0);
	close(fd);
	return strcmp(text, expected) == 0;
}

static void writes_that_follow_each_other_go_together_within_the_delay(void **state)
{
	write_at(journal, "ab", 0);
	rig.awake_ms += DELAY_MS - 1;
	write_at(journal, "cd", 2);
	assert_true(has("journal", ""));
	rig.awake_ms++;
	AWAIT(has("journal", "abcd"));
	assert_int_equal(fence_checks, 1);
}

static void the_backing_has_a_prefix_of_the_writes_across_files(void **state)
{
	write_at(journal, "ab", 0);
	write_at(database, "page", 0);
	assert_true(has("journal", "ab") && has("database", ""));
	write_at(database, "P", 0);
	assert_true(has("database", "page"));
	gather_send_before_change(&rig.cache, RIVAL, RIVAL, NULL);
	assert_true(has("database", "Page"));
}

static void a_read_of_the_file_and_a_publish_send_it(void **state)
{
	write_at(journal, "ab", 0);
	gather_send_file(&rig.cache, database->node);
	assert_true(has("journal", ""));
	gather_send_file(&rig.cache, journal->node);
	assert_true(has("journal", "ab"));
	write_at(journal, "cd", 2);
	assert_true(dirty_any(&rig.cache));
	assert_int_equal(dirty_publish_all(&rig.cache, NULL), 0);
	assert_true(has("journal", "abcd"));
}

static void an_append_lands_at_the_end_as_it_is_when_it_is_sent(void **state)
{
	assert_true(offer((struct small_write){ .handle = journal, .data = "ours", .is_append = true }));
	rig_write("journal", "theirs ");
	gather_send(&rig.cache);
	assert_true(has("journal", "theirs ours"));
	assert_int_equal(rig.cache.suspicions, 1);
	AWAIT(rig_told(PAGES_DROPPED, journal->node, "") == 1);
}

static void refuse_a_run(void)
{
	late_error_note_writer(&rig.cache, journal, WRITER);
	write_at(journal, "ab", 0);
	fence_result = -EIO;
	gather_send(&rig.cache);
	assert_true(has("journal", ""));
}

static void a_refused_run_fails_its_writers_changes_for_a_second_from_the_first(void **state)
{
	refuse_a_run();
	AWAIT(rig_told(PAGES_DROPPED, journal->node, "") == 1);
	rig.awake_ms += 60 * 1000;
	assert_int_equal(late_error_check_change(&rig.cache, RIVAL), 0);
	assert_int_equal(late_error_check_change(&rig.cache, WRITER), -EIO);
	rig.awake_ms += 999;
	assert_int_equal(late_error_check_change(&rig.cache, WRITER), -EIO);
	rig.awake_ms++;
	assert_int_equal(late_error_check_change(&rig.cache, WRITER), 0);
	assert_int_equal(late_error_peek(journal), -EIO);
}

static void only_the_writers_own_close_ends_that(void **state)
{
	refuse_a_run();
	assert_int_equal(dirty_publish_and_report(&rig.cache, journal), -EIO);
	late_error_note_writer(&rig.cache, journal, RIVAL);
	assert_int_equal(late_error_take_for_close(&rig.cache, journal, RIVAL), -EIO);
	assert_int_equal(late_error_take_for_fsync(&rig.cache, journal, RIVAL), -EIO);
	assert_int_equal(late_error_check_change(&rig.cache, WRITER), -EIO);
	assert_int_equal(late_error_take_for_close(&rig.cache, journal, WRITER), -EIO);
	assert_int_equal(late_error_check_change(&rig.cache, WRITER), 0);
}

static void send_in_background(void *context)
{
	gather_send(&rig.cache);
}

static void a_run_that_is_on_its_way_is_waited_for_and_does_not_grow(void **state)
{
	write_at(journal, "ab", 0);
	fence_stuck = true;
	struct background first, second;
	background_start(&first, send_in_background, NULL);
	AWAIT(fence_checks == 1);
	background_start(&second, send_in_background, NULL);
	struct small_write next = { .handle = journal, .data = "cd", .size = 2, .offset = 2, .thread = WRITER };
	bool extended = gather_extend(&rig.cache, &next);
	usleep(20 * 1000);
	bool has_returned = second.ended;
	fence_stuck = false;
	background_join(&first);
	background_join(&second);
	assert_false(extended || has_returned);
	assert_true(has("journal", "ab"));
}

static void change_as_rival(void *node)
{
	gather_send_before_change(&rig.cache, RIVAL, RIVAL, node);
}

static void a_run_that_hangs_holds_up_other_processes_and_files_only_for_the_timeout(void **state)
{
	write_at(journal, "ab", 0);
	fence_stuck = true;
	struct background stranger, same_file;
	background_start(&stranger, change_as_rival, database->node);
	AWAIT(fence_checks == 1);
	background_start(&same_file, change_as_rival, journal->node);
	bool has_waited = !stranger.ended;
	rig.awake_ms += TIMEOUT_MS;
	background_join(&stranger);
	change_as_rival(NULL);
	bool still_waits = !same_file.ended;
	fence_stuck = false;
	background_join(&same_file);
	assert_true(has_waited && still_waits);
}

static void writers_side_by_side_are_not_gathered(void **state)
{
	write_at(journal, "ab", 0);
	struct small_write rivals = { .handle = database, .data = "page", .thread = RIVAL };
	assert_false(offer(rivals));
	rig.awake_ms += DELAY_MS;
	assert_true(offer(rivals));
	gather_send(&rig.cache);
}

#define TEST(test) cmocka_unit_test_setup_teardown(test, open_two_files, rig_teardown)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(writes_that_follow_each_other_go_together_within_the_delay),
		TEST(the_backing_has_a_prefix_of_the_writes_across_files),
		TEST(a_read_of_the_file_and_a_publish_send_it),
		TEST(an_append_lands_at_the_end_as_it_is_when_it_is_sent),
		TEST(a_refused_run_fails_its_writers_changes_for_a_second_from_the_first),
		TEST(only_the_writers_own_close_ends_that),
		TEST(a_run_that_is_on_its_way_is_waited_for_and_does_not_grow),
		TEST(a_run_that_hangs_holds_up_other_processes_and_files_only_for_the_timeout),
		TEST(writers_side_by_side_are_not_gathered),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
