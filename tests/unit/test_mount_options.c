#include "fs/cli/options.h"
#include "tests/unit/unit.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static char text[4096], error[ERROR_BYTES];
static struct options options;

static int parse(const char *typed, bool sloppy)
{
	snprintf(text, sizeof text, "%s", typed);
	error[0] = '\0';
	return options_parse(text, sloppy, &options, error);
}

static void assert_parses(const char *typed)
{
	if (parse(typed, false) < 0)
		fail_msg("%s: %s", typed, error);
}

static void assert_refused(const char *typed, const char *words)
{
	assert_int_equal(parse(typed, false), -EINVAL);
	if (!strstr(error, words))
		fail_msg("%s: \"%s\" lacks \"%s\"", typed, error, words);
}

static void assert_for_kernel(const char *typed, const char *source, const char *expected)
{
	assert_parses(typed);
	char *found = options_for_kernel(&options, source);
	assert_string_equal(found, expected);
	free(found);
}

static void defaults_are_those_of_the_manual(void **state)
{
	assert_parses("server=a:1");
	assert_int_equal(options.timeout_ms, 5000);
	assert_int_equal(options.attr_timeout_ms, 1000);
	assert_false(options.unsafe_backing);
	assert_int_equal(options.backoff_min_ms, 5);
	assert_int_equal(options.backoff_max_ms, 200);
	assert_int_equal(options.maxwait_ms + options.startwait_ms, 0);
	assert_int_equal(options.keys, KEYS_AUTO);
	assert_int_equal(options.onlost, ONLOST_HOLDER);
	assert_true(options.delegate && !options.poll && !options.allow_other);
	assert_string_equal(options.onehost, "*-shm:lock.mdb:*.mdb-lock");
	assert_false(options.onehost_is_given);
	assert_string_equal(options.coherent, "*-shm:*.tdb");
}

static void every_value_reaches_its_field(void **state)
{
	assert_parses("server=a:1,server=https://b/,keyfile=/k,cafile=/c,volume=0123456789ABCDEF0123456789abcdef,"
		      "keys=path,startwait=60,timeout=0.25,maxwait=7,backoff_min=2,backoff_max=9,wait=poll,nodelegate,"
		      "onlost=kill,onehost=*.a:b,hostname=h,loglevel=debug,syslog,unsafe_backing,attr_timeout=0");
	assert_true(options.unsafe_backing);
	assert_int_equal(options.attr_timeout_ms, 0);
	assert_int_equal(options.server_count, 2);
	assert_string_equal(options.servers[1], "https://b/");
	assert_string_equal(options.key_file, "/k");
	assert_string_equal(options.ca_file, "/c");
	assert_string_equal(options.volume, "0123456789abcdef0123456789abcdef");
	assert_int_equal(options.keys, KEYS_PATH);
	assert_int_equal(options.startwait_ms, 60000);
	assert_int_equal(options.timeout_ms, 250);
	assert_int_equal(options.maxwait_ms, 7000);
	assert_int_equal(options.backoff_min_ms, 2);
	assert_int_equal(options.backoff_max_ms, 9);
	assert_int_equal(options.onlost, ONLOST_KILL);
	assert_string_equal(options.onehost, "*.a:b");
	assert_string_equal(options.hostname, "h");
	assert_int_equal(options.log_level, LEVEL_DEBUG);
	assert_true(options.poll && !options.delegate && options.syslog);
}

static void the_last_of_two_counts(void **state)
{
	assert_parses("local,nodelegate,delegate,keys=path,keys=inode,onlost=mount,onehost=");
	assert_true(options.delegate);
	assert_int_equal(options.keys, KEYS_INODE);
	assert_int_equal(options.onlost, ONLOST_MOUNT);
	assert_string_equal(options.onehost, "");
}

static void coherent_and_onehost_are_lists_of_their_own(void **state)
{
	assert_parses("local,coherent=*.map:data/*.npy");
	assert_string_equal(options.coherent, "*.map:data/*.npy");
	assert_false(options.onehost_is_given);

	assert_parses("local,coherent=*.map,coherent=");
	assert_string_equal(options.coherent, "");

	assert_parses("local,onehost=*-shm");
	assert_true(options.onehost_is_given);
	assert_string_equal(options.coherent, "*-shm:*.tdb");

	assert_refused("local,coherent", "needs a value");
	assert_refused("local,coherant=*.map", "did you mean 'coherent'?");
}

static void a_tiny_limit_does_not_become_none(void **state)
{
	assert_parses("local,maxwait=0.0000001");
	assert_int_equal(options.maxwait_ms, 1);
}

static void spaces_quotes_and_line_ends_are_understood(void **state)
{
	assert_parses(",, server = a:1 ,\tkeyfile=\"/x,y\",cafile=/p\\,q,\r\n");
	assert_string_equal(options.servers[0], "a:1");
	assert_string_equal(options.key_file, "/x,y");
	assert_string_equal(options.ca_file, "/p,q");
}

static void options_for_mount_and_systemd_are_skipped(void **state)
{
	assert_parses("defaults,_netdev,nofail,noauto,user=ann,x-systemd.after=a.service,X-mount.mkdir,relatime,local");
	assert_true(options.local);
}

static void a_typing_error_gets_the_nearest_option(void **state)
{
	assert_refused("sever=a:1", "'sever'; did you mean 'server'?");
	assert_refused("local,key-file=k", "did you mean 'keyfile'?");
	assert_refused("local,ALLOW_OTHER", "did you mean 'allow_other'?");
	assert_refused("local,netdev", "did you mean '_netdev'?");
	assert_refused("local,frobnicate", "--help");
	assert_refused("server=a:1,b:2", "write server= before each");
	assert_refused("server=alpha,beta", "write server= before each");
	assert_refused("local,tiemout=1", "did you mean 'timeout'?");
}

static void a_distant_option_gets_no_suggestion(void **state)
{
	assert_refused("local,uid=1000", "'uid' does not apply");
	assert_refused("local,nolock", "'nolock' does not apply");
	assert_refused("local,user_id=0", "set by the kernel");
	assert_refused("local,sid", "--help");
	assert_refused("local,nocache", "--help");
}

static void durations_take_a_unit(void **state)
{
	assert_parses("local,timeout=250ms,maxwait=1.5s,backoff_min=7ms,backoff_max=2s");
	assert_int_equal(options.timeout_ms, 250);
	assert_int_equal(options.maxwait_ms, 1500);
	assert_int_equal(options.backoff_min_ms, 7);
	assert_int_equal(options.backoff_max_ms, 2000);
}

static struct options changed;

static int change(const char *in_kernel, const char *typed)
{
	static char shown[256], remount[256];
	snprintf(shown, sizeof shown, "%s", in_kernel);
	snprintf(remount, sizeof remount, "%s", typed);
	return options_change(&options, shown, remount, false, &changed, error);
}

static void a_remount_keeps_what_it_does_not_name(void **state)
{
	assert_parses("server=a,server=b,timeout=9,backoff_max=900,keyfile=/k,onlost=kill,keys=path");
	assert_int_equal(change("rw", "remount,user_id=0,backoff_min=800,onlost=kill,keys=auto,startwait=3"), 0);
	assert_int_equal(changed.server_count, 2);
	assert_int_equal(changed.timeout_ms, 9000);
	assert_int_equal(changed.backoff_min_ms, 800);
	assert_string_equal(changed.key_file, "/k");
	assert_int_equal(change("rw", "remount,server=c"), 0);
	assert_int_equal(changed.server_count, 1);
	assert_string_equal(changed.servers[0], "c");
	assert_int_equal(change("rw", "remount,backoff_min=1s"), -EINVAL);
}

static void a_remount_names_what_cannot_change(void **state)
{
	assert_parses("server=a");
	assert_int_equal(change("rw", "remount,nodelegate,timeout=1,attr_timeout=2,coherent=,noexec"), -EINVAL);
	assert_non_null(strstr(error, "options 'attr_timeout', 'nodelegate', 'coherent', 'noexec' cannot change"));
	assert_int_equal(change("rw,noexec,default_permissions", "remount,noexec,default_permissions"), 0);
	assert_int_equal(change("rw", "remount,local"), -EINVAL);
	assert_non_null(strstr(error, "option 'local' cannot"));
	assert_parses("local");
	assert_int_equal(change("rw", "remount,server=a"), -EINVAL);
	assert_non_null(strstr(error, "option 'server' cannot"));
}

static void sloppiness_covers_unknown_options_alone(void **state)
{
	assert_int_equal(parse("local,frobnicate=1", true), 0);
	assert_int_equal(parse("local,timeout=soon", true), -EINVAL);
}

static void bad_values_are_named(void **state)
{
	static const char *const durations[] = { "5m",	"s",   "5ms",  "5ss",	"-1", "0",
						 "nan", "1e3", "0x10", "1.2.3", ".",  "99999999999" };
	for (size_t i = 0; i < sizeof durations / sizeof *durations; i++) {
		char typed[64];
		snprintf(typed, sizeof typed, "local,timeout=%s", durations[i]);
		assert_refused(typed, "give a number of seconds from 0.01 to 86400");
	}
	assert_refused("local,keys=inod", "write keys=auto|inode|path");
	assert_refused("local,volume=abc", "32 hex digits");
	assert_refused("server=", "needs a value");
	assert_refused("local=1", "takes no value");
	assert_refused("local,keyfile=\"k", "quote");
}

static void contradictions_are_refused(void **state)
{
	assert_refused("", "no lock server");
	assert_refused("local,server=a:1", "exclude each other");
	assert_refused("local,backoff_min=300", "raise backoff_max");
}

static void servers_have_a_limit(void **state)
{
	char typed[sizeof text], *end = typed;
	for (int i = 0; i < LIMIT_MEMBERS; i++)
		end = stpcpy(end, "server=a:1,");
	assert_parses(typed);
	stpcpy(end, "server=a:1");
	assert_refused(typed, "too many servers");
}

static void the_kernel_gets_nosuid_and_nodev_unless_they_are_allowed(void **state)
{
	assert_for_kernel("local", "/a,b\\c", "subtype=latchfs,fsname=/a\\,b\\\\c,rw,nosuid,nodev");
	assert_for_kernel("rw,local,dev,suid", "/a", "subtype=latchfs,fsname=/a,rw,nosuid,nodev");
	assert_for_kernel("local,allow_suid,allow_dev,ro,noexec,allow_other", "/a",
			  "subtype=latchfs,fsname=/a,ro,suid,dev,noexec,allow_other");
}

static void a_context_reaches_the_kernel_in_quotes(void **state)
{
	assert_for_kernel(
		"local,context=\"u:r:t:s0:c1,c2\",rootcontext=u:r:t", "/a",
		"subtype=latchfs,fsname=/a,rw,nosuid,nodev,context=\"u:r:t:s0:c1\\,c2\",rootcontext=\"u:r:t\"");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(defaults_are_those_of_the_manual),
		cmocka_unit_test(every_value_reaches_its_field),
		cmocka_unit_test(the_last_of_two_counts),
		cmocka_unit_test(coherent_and_onehost_are_lists_of_their_own),
		cmocka_unit_test(a_tiny_limit_does_not_become_none),
		cmocka_unit_test(spaces_quotes_and_line_ends_are_understood),
		cmocka_unit_test(options_for_mount_and_systemd_are_skipped),
		cmocka_unit_test(a_typing_error_gets_the_nearest_option),
		cmocka_unit_test(a_distant_option_gets_no_suggestion),
		cmocka_unit_test(durations_take_a_unit),
		cmocka_unit_test(a_remount_keeps_what_it_does_not_name),
		cmocka_unit_test(a_remount_names_what_cannot_change),
		cmocka_unit_test(sloppiness_covers_unknown_options_alone),
		cmocka_unit_test(bad_values_are_named),
		cmocka_unit_test(contradictions_are_refused),
		cmocka_unit_test(servers_have_a_limit),
		cmocka_unit_test(the_kernel_gets_nosuid_and_nodev_unless_they_are_allowed),
		cmocka_unit_test(a_context_reaches_the_kernel_in_quotes),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
