/* Lineages, and their cache. */
#include "fs/locks/process.h"
#include "tests/unit/fake_proc.h"
#include "tests/unit/layers_rig.h"

enum { INIT = FAKE_PID, SHELL, JOB, SIBLING, DEPTH = 100 };

static struct lineage_cache cache = { .mutex = PTHREAD_MUTEX_INITIALIZER };
static struct lineage lineage;

static int start_a_job(void **state)
{
	memset(cache.entries, 0, sizeof cache.entries);
	fake_proc_reset();
	fake_proc_add(INIT, 0, 1000);
	fake_proc_add(SHELL, INIT, 2000);
	fake_proc_add(JOB, SHELL, 3000);
	return 0;
}

/* Returns how many processes were read. */
static int read_cached(int32_t pid)
{
	fake_proc_reads = 0;
	lineage_read(&cache, pid, &lineage);
	return fake_proc_reads;
}

/* `pids` ends with 0. */
static void assert_lineage(const int32_t *pids)
{
	assert_true(lineage.complete);
	for (size_t i = 0; i < lineage.count; i++)
		assert_int_equal(lineage.ancestors[i].pid, pids[i]);
	assert_int_equal(pids[lineage.count], 0);
}

/* Returns the pid of the last. */
static int32_t start_chain(int depth)
{
	for (int i = 1; i < depth; i++)
		fake_proc_add(INIT + i, INIT + i - 1, 2000);
	return INIT + depth - 1;
}

static void read_own_lineage(void *unused)
{
	lineage_read(&cache, gettid(), &lineage);
}

static void a_real_thread_has_the_lineage_of_its_process(void **state)
{
	struct background thread;
	background_start(&thread, read_own_lineage, NULL);
	background_join(&thread);
	assert_true(lineage.complete);
	assert_int_equal(lineage.ancestors[0].pid, getpid());
	assert_int_equal(lineage.ancestors[1].pid, getppid());
}

static void only_new_processes_are_read(void **state)
{
	assert_int_equal(read_cached(JOB), 3);
	assert_int_equal(read_cached(JOB), 1);
	assert_lineage((int32_t[]){ JOB, SHELL, INIT, 0 });
	assert_int_equal(lineage.ancestors[1].started_ms, 2000);
	fake_proc_add(SIBLING, SHELL, 4000);
	assert_int_equal(read_cached(SIBLING), 2);
	assert_lineage((int32_t[]){ SIBLING, SHELL, INIT, 0 });
}

static void depth_costs_nothing_the_second_time(void **state)
{
	int32_t deepest = start_chain(DEPTH);
	assert_int_equal(read_cached(deepest), DEPTH);
	assert_int_equal(read_cached(deepest), 1);
	assert_int_equal(lineage.count, DEPTH);
}

static void a_reused_pid_gets_its_own_ancestors(void **state)
{
	read_cached(JOB);
	fake_proc_add(JOB, INIT, 9000);
	read_cached(JOB);
	assert_lineage((int32_t[]){ JOB, INIT, 0 });
}

static void pids_that_share_an_entry_are_told_apart(void **state)
{
	read_cached(JOB);
	fake_proc_add(JOB + CACHED_LINEAGES, INIT, 3000);
	read_cached(JOB + CACHED_LINEAGES);
	assert_lineage((int32_t[]){ JOB + CACHED_LINEAGES, INIT, 0 });
	read_cached(JOB);
	assert_lineage((int32_t[]){ JOB, SHELL, INIT, 0 });
}

static void an_orphan_keeps_its_ended_parent_only_in_the_cache(void **state)
{
	read_cached(JOB);
	fake_proc_remove(SHELL);
	fake_proc_add(JOB, INIT, 3000);
	read_cached(JOB);
	assert_lineage((int32_t[]){ JOB, SHELL, INIT, 0 });
	lineage_read(NULL, JOB, &lineage);
	assert_lineage((int32_t[]){ JOB, INIT, 0 });
}

static void a_broken_lineage_is_not_cached(void **state)
{
	fake_proc_remove(INIT);
	read_cached(JOB);
	assert_false(lineage.complete);
	fake_proc_add(INIT, 0, 1000);
	read_cached(JOB);
	assert_lineage((int32_t[]){ JOB, SHELL, INIT, 0 });
}

static void one_that_is_too_long_is_incomplete_even_with_the_cache(void **state)
{
	int32_t too_deep = start_chain(LINEAGE_MAX + 1);
	read_cached(too_deep - 1);
	assert_true(lineage.complete);
	read_cached(too_deep);
	assert_false(lineage.complete);
	assert_int_equal(lineage.count, LINEAGE_MAX);
}

#define JOB_TEST(test) cmocka_unit_test_setup(test, start_a_job)

int main(void)
{
	const struct CMUnitTest tests[] = {
		JOB_TEST(a_real_thread_has_the_lineage_of_its_process),
		JOB_TEST(only_new_processes_are_read),
		JOB_TEST(depth_costs_nothing_the_second_time),
		JOB_TEST(a_reused_pid_gets_its_own_ancestors),
		JOB_TEST(pids_that_share_an_entry_are_told_apart),
		JOB_TEST(an_orphan_keeps_its_ended_parent_only_in_the_cache),
		JOB_TEST(a_broken_lineage_is_not_cached),
		JOB_TEST(one_that_is_too_long_is_incomplete_even_with_the_cache),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
