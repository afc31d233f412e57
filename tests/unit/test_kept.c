/* Paths that are walked from kept directories. */
#include "fs/tree/kept.h"
#include "fs/tree/resolve.h"
#include "tests/unit/layers_rig.h"

enum { TRUSTED_MS = 1000 };

static struct node *directory, *file;
static int names_asked;

static int count_name(const struct policy *policy, int directory_fd, const char *name)
{
	names_asked++;
	return 0;
}

static int plant(void **state)
{
	rig_start(INODE_KEYS);
	directory = rig_directory(rig_directory(rig_directory(rig.tree.root, "a"), "b"), "c");
	file = rig_file(directory, "f");
	rig.policy.recall = policy_identify;
	rig.policy.refresh_name = count_name;
	rig.policy.keeps_directories = true;
	return 0;
}

/* Returns how many names the server was asked for, or -errno. */
static int open_file(void)
{
	names_asked = 0;
	int fd = resolve_open(&rig.tree, NULL, file, O_RDONLY | O_CLOEXEC, NULL);
	if (fd < 0)
		return fd;
	close(fd);
	return names_asked;
}

static void only_the_last_name_is_asked_for_until_the_time_is_up(void **state)
{
	assert_int_equal(open_file(), 4);
	rig.awake_ms += TRUSTED_MS - 1;
	assert_int_equal(open_file(), 1);
	rig.suspended_ms++;
	assert_int_equal(open_file(), 4);
}

static void a_refresh_finds_a_directory_that_was_replaced(void **state)
{
	assert_int_equal(open_file(), 4);
	struct trust before = trust_begin(&rig.tree);
	int old = openat(rig.backing_fd, "a/b/c", O_PATH | O_CLOEXEC);
	rig_move("a/b", "a/old");
	trust_end_all(&rig.tree);
	kept_add(&rig.tree, NULL, directory, old, before, NULL);
	close(old);
	assert_int_equal(open_file(), -ENOENT);
}

static void a_replaced_file_is_noticed_at_once(void **state)
{
	assert_int_equal(open_file(), 4);
	rig_write("new", "");
	rig_move("new", "a/b/c/f");
	assert_int_equal(open_file(), -ESTALE);
}

static void nothing_is_kept_with_no_timeout(void **state)
{
	rig.config.attr_timeout_ms = 0;
	assert_int_equal(open_file(), 4);
	assert_int_equal(rig.tree.kept.count, 0);
}

static size_t count_kept(void)
{
	pthread_mutex_lock(&rig.tree.mutex);
	size_t count = rig.tree.kept.count;
	pthread_mutex_unlock(&rig.tree.mutex);
	return count;
}

static void the_descriptors_are_few_and_are_closed_when_idle(void **state)
{
	rig.tree.kept.limit = 2;
	for (int depth = 0; depth < 5; depth++)
		directory = rig_directory(directory, "d");
	assert_int_equal(count_kept(), 2);
	rig.awake_ms += TRUSTED_MS;
	AWAIT(count_kept() == 0);
}

#define TEST(test) cmocka_unit_test_setup_teardown(test, plant, rig_teardown)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(only_the_last_name_is_asked_for_until_the_time_is_up),
		TEST(a_refresh_finds_a_directory_that_was_replaced),
		TEST(a_replaced_file_is_noticed_at_once),
		TEST(nothing_is_kept_with_no_timeout),
		TEST(the_descriptors_are_few_and_are_closed_when_idle),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
