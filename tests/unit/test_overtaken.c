/* Who waits for the drop of pages that a READ has overtaken, and for how long. */
#include "fs/cache/dentries.h"
#include "fs/cache/overtaken.h"
#include "tests/unit/layers_rig.h"

enum { READER = 7, WRITER = 8, PAGE = 4096, LOCK_PATIENCE_MS = 20, READ_PATIENCE_MS = 1000 };

static void overtake(struct node *file)
{
	overtaken_note_read(&rig.cache, file, READER, 0, PAGE);
	overtaken_check_write(&rig.cache, file, WRITER, 0, 1);
}

static struct node *file_with_stuck_drop(void)
{
	struct node *file = rig_file(rig.tree.root, "f");
	rig.notices[PAGES_DROPPED].stuck = true;
	overtake(file);
	AWAIT(rig.notices[PAGES_DROPPED].count == 1);
	return file;
}

static void end_drops(void)
{
	rig.notices[PAGES_DROPPED].stuck = false;
	rig_await_idle_pool();
}

static bool may_cache_attributes(struct node *file)
{
	return dentries_allow_attributes(&rig.cache, file, rig.cache.generation) > 0;
}

static void begin_read(void *file)
{
	overtaken_await_file(&rig.cache, file);
}

static void begin_lock_call(void *unused)
{
	overtaken_await_drops(&rig.cache);
}

static void assert_gives_up_after(int64_t patience_ms, void (*call)(void *context), void *context)
{
	struct background caller;
	background_start(&caller, call, context);
	AWAIT(rig.awaited_ms != 0);
	assert_int_equal(rig.awaited_ms, rig.awake_ms + patience_ms);
	rig.awake_ms = rig.awaited_ms;
	background_join(&caller);
}

static void only_another_threads_read_of_those_pages_counts(void **state)
{
	struct node *file = rig_file(rig.tree.root, "f");
	overtaken_note_read(&rig.cache, file, WRITER, 0, PAGE);
	overtaken_check_write(&rig.cache, file, WRITER, 0, 1);
	overtaken_note_read(&rig.cache, file, READER, 0, PAGE);
	overtaken_check_write(&rig.cache, file, WRITER, PAGE, PAGE + 1);
	rig_await_idle_pool();
	assert_int_equal(rig.notices[PAGES_DROPPED].count, 0);
	overtake(file);
	rig_await_idle_pool();
	assert_int_equal(rig.notices[PAGES_DROPPED].count, 1);
}

/* Otherwise a stat would spare the next read its GETATTR. */
static void the_files_attributes_are_not_cached_meanwhile(void **state)
{
	struct node *file = file_with_stuck_drop();
	bool caches_its_own = may_cache_attributes(file);
	bool caches_anothers = may_cache_attributes(rig_file(rig.tree.root, "other"));
	end_drops();
	assert_false(caches_its_own);
	assert_true(caches_anothers);
	assert_true(may_cache_attributes(file));
}

static void a_read_waits_for_the_drop_of_its_own_file(void **state)
{
	struct node *file = file_with_stuck_drop();
	begin_read(rig_file(rig.tree.root, "other"));
	struct background reader;
	background_start(&reader, begin_read, file);
	AWAIT(rig.awaited_ms != 0);
	assert_false(reader.ended);
	end_drops();
	background_join(&reader);
	assert_int_equal(rig.cache.suspicions, 0);
}

static void a_drop_that_hangs_delays_reads_only_once(void **state)
{
	struct node *file = file_with_stuck_drop();
	assert_gives_up_after(READ_PATIENCE_MS, begin_read, file);
	begin_read(file);
	end_drops();
}

static void a_lock_call_takes_a_slow_drop_for_a_suspicion_once(void **state)
{
	struct node *file = file_with_stuck_drop();
	assert_gives_up_after(LOCK_PATIENCE_MS, begin_lock_call, NULL);
	begin_lock_call(NULL);
	assert_int_equal(rig.cache.suspicions, 1);

	/* Its late end must not count against the drops of the next round. */
	end_drops();
	assert_int_equal(rig.cache.overtakes.awaited, 0);
	overtake(file);
	begin_lock_call(NULL);
	assert_int_equal(rig.notices[PAGES_DROPPED].count, 2);
	assert_int_equal(rig.cache.suspicions, 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(only_another_threads_read_of_those_pages_counts),
		RIG_TEST(the_files_attributes_are_not_cached_meanwhile),
		RIG_TEST(a_read_waits_for_the_drop_of_its_own_file),
		RIG_TEST(a_drop_that_hangs_delays_reads_only_once),
		RIG_TEST(a_lock_call_takes_a_slow_drop_for_a_suspicion_once),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
