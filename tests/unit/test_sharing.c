/* Which files the lists of `coherent=` and `onehost=` name. */
#include "fs/locks/sharing.h"
#include "tests/unit/layers_rig.h"

static int setup(void **state)
{
	rig_start(INODE_KEYS);
	rig.config.coherent = "*-shm:*.tdb";
	rig.config.onehost = "*-shm:lock.mdb:*.mdb-lock";
	return 0;
}

static void assert_sharing(const char *path, enum sharing expected)
{
	enum sharing found = sharing_of_path(&rig.config, path);
	if (found != expected)
		fail_msg("%s has sharing %u, not %u", path, found, expected);
}

static void the_defaults_know_the_usual_programs(void **state)
{
	assert_sharing("/a/app.db-shm", SHARING_WAL_INDEX);
	assert_sharing("/secrets.tdb", SHARING_COHERENT);
	assert_sharing("/a/lock.mdb", SHARING_LMDB);
	assert_sharing("/a/app.db-wal", SHARING_WAL_LOG);
	assert_sharing("/a/data-lock", SHARING_MAYBE_LMDB);
	assert_sharing("/a/__db.001", SHARING_BERKELEY_REGION);
	assert_sharing("/a-shm/file", SHARING_NONE);
}

static void only_a_onehost_that_was_given_wins(void **state)
{
	rig.config.onehost_is_given = true;
	assert_sharing("/app.db-shm", SHARING_ONEHOST);
	assert_sharing("/secrets.tdb", SHARING_COHERENT);
}

static void with_an_empty_list_a_wal_index_is_onehost(void **state)
{
	rig.config.coherent = "";
	assert_sharing("/app.db-shm", SHARING_ONEHOST);
	assert_sharing("/secrets.tdb", SHARING_NONE);
}

static void a_glob_with_a_slash_runs_from_the_root(void **state)
{
	rig.config.coherent = "::data/*.npy:/top.map:";
	assert_sharing("/data/a.npy", SHARING_COHERENT);
	assert_sharing("/top.map", SHARING_COHERENT);
	assert_sharing("/other/data/a.npy", SHARING_NONE);
	assert_sharing("/data/top.map", SHARING_NONE);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(the_defaults_know_the_usual_programs, setup, rig_teardown),
		cmocka_unit_test_setup_teardown(only_a_onehost_that_was_given_wins, setup, rig_teardown),
		cmocka_unit_test_setup_teardown(with_an_empty_list_a_wal_index_is_onehost, setup, rig_teardown),
		cmocka_unit_test_setup_teardown(a_glob_with_a_slash_runs_from_the_root, setup, rig_teardown),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
