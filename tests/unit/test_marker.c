#include "support/marker.h"
#include "support/path.h"
#include "tests/unit/unit.h"

#include <errno.h>
#include <ftw.h>
#include <glob.h>
#include <pthread.h>
#include <sodium.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define VOLUME "0123456789abcdef0123456789abcdef"
#define FIELDS(format, volume, keys, service)                                                                          \
	"\"format\": " format ", \"volume\": \"" volume "\", \"keys\": \"" keys "\", \"service\": " service
#define GOOD_FIELDS FIELDS("1", VOLUME, "path", "\"00000000000000ff\"")

static char root[PATH_MAX];

static int enter_new_root(void **state)
{
	char name[] = "/tmp/latchfs-marker.XXXXXX";
	return mkdtemp(name) && realpath(name, root) ? chdir(root) : -1;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
	return remove(path);
}

static int remove_root(void **state)
{
	return nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static const char *make_directory(const char *name)
{
	static char path[PATH_MAX];
	assert_int_equal(mkdir(name, 0700), 0);
	assert_int_equal(path_join(root, name, path), 0);
	return path;
}

static void assert_refused(const char *text, const char *words)
{
	struct marker marker;
	char error[ERROR_BYTES];
	assert_int_equal(marker_parse(text, strlen(text), &marker, error), -EBADMSG);
	if (!strstr(error, words))
		fail_msg("%s: \"%s\" lacks \"%s\"", text, error, words);
}

static void a_marker_survives_an_editor(void **state)
{
	static const char *const texts[] = {
		"{" GOOD_FIELDS "}\n",
		"\xef\xbb\xbf\r\n {\r\n" GOOD_FIELDS "\r\n} \r\n\r\n",
		"{" GOOD_FIELDS ", \"later\": [1]}",
	};
	for (size_t i = 0; i < sizeof texts / sizeof *texts; i++) {
		struct marker marker = { 0 };
		char error[ERROR_BYTES];
		assert_int_equal(marker_parse(texts[i], strlen(texts[i]), &marker, error), 0);
		assert_string_equal(marker.volume, VOLUME);
		assert_true(marker.path_keys);
		assert_int_equal(marker.service, 0xff);
	}
}

static void damage_is_named(void **state)
{
	assert_refused("", "empty");
	assert_refused("{" GOOD_FIELDS, "not valid JSON");
	assert_refused("{" GOOD_FIELDS ", \"keys\": \"inode\"}", "not valid JSON");
	assert_refused("[]", "no format");
	assert_refused("{" FIELDS("1", "0123", "path", "null") "}", "its volume");
	assert_refused("{" FIELDS("1", VOLUME, "auto", "null") "}", "its keys");
	assert_refused("{" FIELDS("1", VOLUME, "path", "\"0000000000000000\"") "}", "its service");
	assert_refused("{\"format\": 1, \"volume\": \"" VOLUME "\", \"keys\": \"path\"}", "its service");
	assert_refused("{\"format\": 2}", "upgrade latchfs");
}

static void a_subdirectory_finds_the_marker_up_to_its_top(void **state)
{
	struct found_marker made, found;
	assert_int_equal(marker_find(root, root, &found), -ENOENT);
	assert_int_equal(marker_create(root, false, 0, &made), 0);
	make_directory("a");
	const char *deep = make_directory("a/b");
	assert_int_equal(marker_find(deep, deep, &found), -ENOENT);
	assert_int_equal(marker_find(deep, root, &found), 0);
	assert_string_equal(found.root, root);
	assert_string_equal(found.marker.volume, made.marker.volume);
	assert_int_equal(found.inode, made.inode);
	assert_true(!found.marker.path_keys && !found.marker.service);
}

static void *create(void *found)
{
	return marker_create(root, true, (uintptr_t)found, found) == 0 ? found : NULL;
}

static void racing_creators_agree_and_leave_one_file(void **state)
{
	enum { RACERS = 8 };
	pthread_t threads[RACERS];
	struct found_marker found[RACERS];
	for (size_t i = 0; i < RACERS; i++)
		assert_int_equal(pthread_create(&threads[i], NULL, create, &found[i]), 0);
	for (size_t i = 0; i < RACERS; i++) {
		void *result;
		pthread_join(threads[i], &result);
		assert_non_null(result);
		assert_string_equal(found[i].marker.volume, found[0].marker.volume);
		assert_int_equal(found[i].marker.service, found[0].marker.service);
	}
	glob_t names;
	assert_int_equal(glob(MARKER_NAME "*", 0, NULL, &names), 0);
	assert_int_equal(names.gl_pathc, 1);
	globfree(&names);
}

static void what_is_not_a_file_is_neither_read_nor_replaced(void **state)
{
	struct found_marker found;
	assert_int_equal(symlink("elsewhere", MARKER_NAME), 0);
	assert_int_equal(marker_create(root, true, 1, &found), -EBADMSG);
	assert_non_null(strstr(found.error, "symbolic link"));
	assert_int_equal(access("elsewhere", F_OK), -1);
	assert_int_equal(unlink(MARKER_NAME), 0);
	assert_int_equal(mkfifo(MARKER_NAME, 0600), 0);
	assert_int_equal(marker_find(root, root, &found), -EBADMSG);
	assert_non_null(strstr(found.error, "not a regular file"));
}

static void a_volume_below_is_noticed_unless_it_is_a_snapshot(void **state)
{
	struct found_marker found;
	char below[PATH_MAX];
	assert_int_equal(marker_create(make_directory(".snapshot"), true, 1, &found), 0);
	assert_false(marker_exists_below(root, below));
	make_directory("a");
	assert_int_equal(marker_create(make_directory("a/b"), true, 1, &found), 0);
	assert_true(marker_exists_below(root, below));
	assert_string_equal(below, found.root);
}

int main(void)
{
#define IN_NEW_ROOT(test) cmocka_unit_test_setup_teardown(test, enter_new_root, remove_root)
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_marker_survives_an_editor),
		cmocka_unit_test(damage_is_named),
		IN_NEW_ROOT(a_subdirectory_finds_the_marker_up_to_its_top),
		IN_NEW_ROOT(racing_creators_agree_and_leave_one_file),
		IN_NEW_ROOT(what_is_not_a_file_is_neither_read_nor_replaced),
		IN_NEW_ROOT(a_volume_below_is_noticed_unless_it_is_a_snapshot),
	};
	return sodium_init() < 0 ? 1 : cmocka_run_group_tests(tests, NULL, NULL);
}
