#include "support/backing.h"
#include "support/fstab.h"
#include "support/path.h"
#include "tests/unit/unit.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static struct backing backing;
static struct backing_advice advice;

static void mounted(const char *type, const char *options)
{
	char line[256];
	snprintf(line, sizeof line, "7 1 0:9 / /mnt rw - %s source %s\n", type, options);
	assert_int_equal(mountinfo_parse(line, &backing.mount), 0);
	backing_classify(&backing);
	backing_advise(&backing, &advice);
}

static void a_mount_line_is_split_and_unescaped(void **state)
{
	char line[] = "36 35 98:0 /sub /a\\040b\\134 rw,nosuid shared:1 master:2 - nfs4 files:/x\\012y rw,vers=4.2\n";
	char cut[] = "36 35 98:0 / /a rw - ext4";
	struct mount_entry mount;
	assert_int_equal(mountinfo_parse(line, &mount), 0);
	assert_int_equal(mount.id, 36);
	assert_string_equal(mount.mountpoint, "/a b\\");
	assert_string_equal(mount.type, "nfs4");
	assert_string_equal(mount.source, "files:/x\ny");
	assert_string_equal(mount.options, "rw,nosuid,rw,vers=4.2");
	assert_int_equal(mountinfo_parse(cut, &mount), -EBADMSG);
}

static void a_descriptor_leads_to_its_mount(void **state)
{
	int fd = open("/proc/self", O_PATH | O_CLOEXEC);
	assert_int_equal(backing_probe(fd, &backing), 0);
	close(fd);
	assert_string_equal(backing.mount.mountpoint, "/proc");
	assert_string_equal(backing.mount.type, "proc");
}

static void inode_numbers_are_trusted_only_where_hosts_agree(void **state)
{
	static const struct {
		const char *type, *options;
		bool agree;
	} cases[] = {
		{ "ext4", "rw", true },	       { "nfs", "vers=3", true },      { "lustre", "rw", true },
		{ "ceph", "rw", true },	       { "ceph", "ino32", false },     { "cifs", "serverino", false },
		{ "fuse.sshfs", "rw", false }, { "fuse.rclone", "rw", false }, { "vfat", "rw", false },
		{ "ext", "rw", false },	       { "fuse.other", "rw", false },
	};
	for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
		mounted(cases[i].type, cases[i].options);
		if (backing.inodes_agree != cases[i].agree)
			fail_msg("%s with %s", cases[i].type, cases[i].options);
	}
}

static void each_kind_is_asked_for_the_options_that_it_lacks(void **state)
{
	static const struct {
		const char *type, *options;
		enum backing_fitness fitness;
		const char *lacks;
	} cases[] = {
		{ "nfs", "vers=3,nolock,mountvers=4", FITNESS_BAD, "lookupcache=positive" },
		{ "nfs", "vers=3,lookupcache=pos", FITNESS_GOOD, "" },
		{ "nfs", "vers=3,lookupcache=none", FITNESS_GOOD, "" },
		{ "nfs4", "vers=4.2", FITNESS_UNSURE, "lookupcache=positive" },
		{ "nfs4", "vers=4.2,lookupcache=none", FITNESS_GOOD, "" },
		{ "cifs", "cache=strict,nobrl", FITNESS_BAD, "cache=none,nolease,nohandlecache" },
		{ "smb3", "cache=none,nolease", FITNESS_BAD, "nohandlecache" },
		{ "cifs", "cache=none,nolease,nohandlecache,actimeo=1", FITNESS_GOOD, "" },
		{ "9p", "access=client", FITNESS_GOOD, "" },
		{ "9p", "cache=0x5", FITNESS_GOOD, "" },
		{ "9p", "mmap", FITNESS_GOOD, "" },
		{ "9p", "cache=0xf", FITNESS_BAD, "cache=none" },
		{ "9p", "cache=8f", FITNESS_BAD, "cache=none" },
		{ "9p", "loose", FITNESS_BAD, "cache=none" },
		{ "9p", "cache=loose", FITNESS_BAD, "cache=none" },
	};
	for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
		mounted(cases[i].type, cases[i].options);
		if (advice.fitness != cases[i].fitness || strcmp(advice.options, cases[i].lacks) != 0)
			fail_msg("%s with %s: %s", cases[i].type, cases[i].options, advice.text);
		assert_int_equal(backing_is_unsafe(&backing), cases[i].fitness == FITNESS_BAD);
		assert_in_range(strlen(advice.text), 0, sizeof advice.text - 2);
	}
}

static void virtiofs_is_judged_by_its_trial(void **state)
{
	mounted("virtiofs", "rw");
	assert_int_equal(advice.fitness, FITNESS_UNSURE);
	backing.options_complete = true;
	assert_false(backing_is_unsafe(&backing));
	backing.caches_names = true;
	assert_true(backing_is_unsafe(&backing));
}

static void a_file_in_capitals_does_not_pass_for_the_marker(void **state)
{
	char path[] = "/tmp/latchfs-case.XXXXXX";
	assert_non_null(mkdtemp(path));
	int fd = open(path, O_PATH | O_CLOEXEC);
	bool ignores = true;
	assert_int_equal(backing_ignores_case(fd, &ignores), -ENOENT);
	assert_int_equal(mknodat(fd, ".latchfs", S_IFREG | 0600, 0), 0);
	assert_int_equal(backing_ignores_case(fd, &ignores), 0);
	assert_false(ignores);

	ignores = true;
	assert_int_equal(linkat(fd, ".latchfs", fd, ".LATCHFS", 0), 0);
	assert_int_equal(backing_ignores_case(fd, &ignores), 0);
	assert_false(ignores);

	assert_int_equal(unlinkat(fd, ".latchfs", 0), 0);
	assert_int_equal(unlinkat(fd, ".LATCHFS", 0), 0);
	close(fd);
	assert_int_equal(rmdir(path), 0);
}

static void unknown_and_unfit_types_are_told_apart(void **state)
{
	mounted("fuse.s3fs", "rw");
	assert_int_equal(advice.fitness, FITNESS_BAD);
	mounted("fuse.other", "rw");
	assert_int_equal(advice.fitness, FITNESS_UNSURE);
	mounted("fuse.sshfs", "rw");
	assert_int_equal(advice.fitness, FITNESS_UNSURE);
	assert_non_null(strstr(advice.text, "cannot be seen"));
}

static void an_option_matches_whole_and_the_last_counts(void **state)
{
	mounted("nfs", "nolockx,a=1,a=10");
	assert_false(backing_has_option(&backing, "nolock"));
	assert_false(backing_has_option(&backing, "a=1"));
	assert_true(backing_has_option(&backing, "a=10"));
}

static void assert_unmounted(const char *text, const char *path, const char *expected)
{
	char table[32], found[PATH_MAX];
	int fd = memfd_create("fstab", MFD_CLOEXEC);
	assert_int_equal(write(fd, text, strlen(text)), strlen(text));
	snprintf(table, sizeof table, "/proc/self/fd/%d", fd);
	assert_string_equal(fstab_lists_unmounted(table, path, found) ? found : "", expected);
	close(fd);
}

static void fstab_shows_a_backing_that_is_not_mounted(void **state)
{
	assert_unmounted("files:/x /no/such nfs defaults 0 0\n", "/no/such/dir", "/no/such");
	assert_unmounted("\xef\xbb\xbf# hi\r\n\r\n  f:/x\t/no/a\\040b/  nfs4 rw 0 0\r\n", "/no/a b", "/no/a b/");
	assert_unmounted("f:/x /proc/self/root/proc/1 nfs rw\n", "/proc/1/task", "/proc/1");
}

static void fstab_does_not_blame_the_rest(void **state)
{
	assert_unmounted("/dev/a / ext4 rw\nproc /proc/ proc rw\n", "/proc/1", "");
	assert_unmounted("f:/x /no/such nfs rw\n#f:/x /no nfs rw\n", "/no/suchlike", "");
	assert_unmounted("/no/a /no/a latchfs rw\n/no/a /no/a fuse.latchfs rw\n/s none swap sw\n", "/no/a", "");
}

static void paths_are_compared_and_joined_by_component(void **state)
{
	char path[PATH_MAX], name[PATH_MAX] = "";
	assert_true(path_is_within("/a/b", "/a/") && path_is_within("/a", "/a") && path_is_within("/a", "/"));
	assert_false(path_is_within("/ab", "/a") || path_is_within("/a", "/a/b"));
	assert_int_equal(chdir("/"), 0);
	assert_int_equal(path_make_absolute("a", path), 0);
	assert_string_equal(path, "/a");
	memset(name, 'x', sizeof name - 1);
	assert_int_equal(path_join("/", name, path), -ENAMETOOLONG);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_mount_line_is_split_and_unescaped),
		cmocka_unit_test(a_descriptor_leads_to_its_mount),
		cmocka_unit_test(inode_numbers_are_trusted_only_where_hosts_agree),
		cmocka_unit_test(each_kind_is_asked_for_the_options_that_it_lacks),
		cmocka_unit_test(virtiofs_is_judged_by_its_trial),
		cmocka_unit_test(a_file_in_capitals_does_not_pass_for_the_marker),
		cmocka_unit_test(unknown_and_unfit_types_are_told_apart),
		cmocka_unit_test(an_option_matches_whole_and_the_last_counts),
		cmocka_unit_test(fstab_shows_a_backing_that_is_not_mounted),
		cmocka_unit_test(fstab_does_not_blame_the_rest),
		cmocka_unit_test(paths_are_compared_and_joined_by_component),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
