#include "support/keyfile.h"
#include "tests/unit/unit.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static char directory[] = "/tmp/latchfs-keyring.XXXXXX";
static char old_line[KEY_LINE_BYTES], new_line[KEY_LINE_BYTES], error[ERROR_BYTES];

static void save(const char *path, const char *first, const char *second)
{
	FILE *file = fopen(path, "w");
	assert_non_null(file);
	fprintf(file, "%s%s", first, second);
	assert_int_equal(fclose(file), 0);
	assert_int_equal(chmod(path, 0600), 0);
}

static struct keyring *open_with(const char *path, const char *line)
{
	struct keyring *keys;
	save(path, line, "");
	assert_int_equal(keyring_open(path, &keys, error), 0);
	return keys;
}

static void assert_cause(int result, const char *cause)
{
	if (result >= 0 || !strstr(error, cause) || strstr(error, "0101"))
		fail_msg("got %d \"%s\", not \"%s\"", result, error, cause);
}

static void assert_text_refused(const char *text, const char *cause)
{
	struct key_list list;
	assert_cause(keyfile_parse(text, strlen(text), &list, error), cause);
}

static bool accepts(struct keyring *server, struct keyring *client)
{
	struct seal_context ours, theirs;
	char seal[SEAL_BYTES];
	seal_request(client, "/p", "body", 4, &ours, seal);
	if (!seal_check_request(server, "/p", "body", 4, seal, &theirs))
		return false;
	seal_reply(&theirs, 200, "yes", 3, seal);
	return seal_check_reply(&ours, 200, "yes", 3, seal);
}

static void an_edited_file_works(void **state)
{
	char text[512];
	struct key_list list;
	int length = snprintf(text, sizeof text, "\xef\xbb\xbf# ours\r\n\r\n \t%.*s \r\n\xef\xbb\xbf%.*s",
			      (int)strlen(old_line) - 1, old_line, (int)strlen(new_line) - 1, new_line);
	assert_int_equal(keyfile_parse(text, length, &list, error), 0);
	assert_int_equal(list.count, 2);
	assert_int_equal(list.keys[0].secret[31], 1);
	assert_int_equal(list.keys[1].secret[31], 2);
}

static void every_truncation_and_typing_error_is_caught(void **state)
{
	struct key_list list;
	for (size_t i = 0; i < strlen(old_line) - 1; i++) {
		assert_cause(keyfile_parse(old_line, i, &list, error), "truncated");
		char mistyped[KEY_LINE_BYTES];
		memcpy(mistyped, old_line, sizeof mistyped);
		mistyped[i] = mistyped[i] == '7' ? '8' : '7';
		assert_text_refused(mistyped, "line 1 is");
	}
}

static void other_faults_are_named(void **state)
{
	char text[(KEYFILE_MAX_KEYS + 1) * KEY_LINE_BYTES], *end = text;
	assert_text_refused("\n\nsecret\n", "line 3 is not a key");
	assert_text_refused("latchfs-key-v2:0101", "newer format");
	assert_text_refused("\xff\xfel", "UTF-16");
	assert_text_refused("# nothing\n", "holds no key");
	snprintf(text, sizeof text, "%.*s # note", (int)strlen(old_line) - 1, old_line);
	assert_text_refused(text, "text after the key");
	for (int i = 0; i <= KEYFILE_MAX_KEYS; i++)
		end = stpcpy(end, old_line);
	assert_text_refused(text, "limit of 16 keys");
}

static void only_a_private_regular_file_opens(void **state)
{
	struct keyring *keys;
	assert_cause(keyring_open("a", &keys, error), "No such file");
	assert_int_equal(mkfifo("b", 0600), 0);
	assert_cause(keyring_open("b", &keys, error), "not a regular file");
	save("a", old_line, "");
	if (geteuid() == 0) /* who may share it with a group of its own */
		assert_int_equal(chown("a", -1, 60001), 0);
	for (mode_t bit = S_IROTH; bit <= S_IRGRP; bit <<= 3) {
		assert_int_equal(chmod("a", 0600 | bit), 0);
		assert_cause(keyring_open("a", &keys, error), "can read it: run chmod 600");
		assert_int_equal(chmod("a", 0600 | bit >> 1), 0);
		assert_cause(keyring_open("a", &keys, error), "can write to it");
	}
	save("a", old_line, "");
	assert_int_equal(truncate("a", KEYFILE_MAX_BYTES + 1), 0);
	assert_cause(keyring_open("a", &keys, error), "too large");
}

static void a_replaced_ring_reloads_its_new_file(void **state)
{
	char id[KEY_ID_DIGITS + 1];
	struct keyring *keys = open_with("a", old_line);
	keyring_replace(keys, open_with("b", new_line));
	assert_int_equal(keyring_reload(keys, error), 0);
	keyring_signing_id(keys, id);
	assert_memory_equal(id, strrchr(new_line, ':') + 1, KEY_ID_DIGITS);
	keyring_free(keys);
}

static void new_keys_are_private_distinct_and_never_overwritten(void **state)
{
	struct keyring *a, *again, *b;
	struct stat status;
	assert_int_equal(keyring_generate("a", error), 0);
	assert_int_equal(keyring_generate("b", error), 0);
	assert_int_equal(stat("a", &status), 0);
	assert_int_equal(status.st_mode & 0777, 0600);
	assert_int_equal(keyring_open("a", &a, error), 0);
	assert_int_equal(keyring_generate("a", error), -EEXIST);
	assert_int_equal(keyring_open("a", &again, error), 0);
	assert_int_equal(keyring_open("b", &b, error), 0);
	assert_true(accepts(a, again));
	assert_false(accepts(a, b));
	keyring_free(a);
	keyring_free(again);
	keyring_free(b);
}

static void keys_rotate_and_a_bad_reload_keeps_them(void **state)
{
	struct keyring *server = open_with("a", old_line), *client = open_with("b", old_line);
	save("b", new_line, old_line);
	assert_int_equal(keyring_reload(client, error), 0);
	assert_false(accepts(server, client));
	save("a", old_line, new_line);
	assert_int_equal(chdir("/"), 0);
	assert_int_equal(keyring_reload(server, error), 0);
	assert_int_equal(chdir(directory), 0);
	assert_true(accepts(server, client));
	save("a", old_line, "latchfs-");
	assert_cause(keyring_reload(server, error), "line 2 is a truncated key");
	assert_true(accepts(server, client));
	save("a", old_line, "");
	assert_int_equal(keyring_reload(server, error), 0);
	assert_false(accepts(server, client));
	keyring_free(server);
	keyring_free(client);
}

static void a_seal_covers_all_of_its_request(void **state)
{
	struct keyring *keys = open_with("a", old_line);
	struct seal_context context;
	char seal[SEAL_BYTES];
	seal_request(keys, "/p", "body", 4, &context, seal);
	assert_true(seal_check_request(keys, "/p", "body", 4, seal, &context));
	assert_false(seal_check_request(keys, "/q", "body", 4, seal, &context));
	assert_false(seal_check_request(keys, "/p", "bodY", 4, seal, &context));
	assert_false(seal_check_request(keys, "/pb", "ody", 3, seal, &context));
	assert_false(seal_check_request(keys, "/p", "body", 4, NULL, &context));
	for (size_t i = strlen(seal); i--;) {
		seal[i] ^= 1;
		assert_false(seal_check_request(keys, "/p", "body", 4, seal, &context));
		seal[i] ^= 1;
	}
	seal[strlen(seal) - 1] = '\0';
	assert_false(seal_check_request(keys, "/p", "body", 4, seal, &context));
	keyring_free(keys);
}

static void a_reply_fits_one_request_only(void **state)
{
	struct keyring *keys = open_with("a", old_line);
	struct seal_context first, twin;
	char seal[SEAL_BYTES];
	seal_request(keys, "/p", NULL, 0, &first, seal);
	seal_request(keys, "/p", NULL, 0, &twin, seal);
	seal_reply(&first, 200, "yes", 3, seal);
	assert_true(seal_check_reply(&first, 200, "yes", 3, seal));
	assert_false(seal_check_reply(&twin, 200, "yes", 3, seal));
	assert_false(seal_check_reply(&first, 201, "yes", 3, seal));
	assert_false(seal_check_reply(&first, 200, "yes", 2, seal));
	assert_false(seal_check_reply(&first, 200, "yes", 3, ""));
	assert_false(seal_check_reply(&first, 200, "yes", 3, NULL));
	keyring_free(keys);
}

static int remove_files(void **state)
{
	unlink("a");
	unlink("b");
	return 0;
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(an_edited_file_works),
		cmocka_unit_test(every_truncation_and_typing_error_is_caught),
		cmocka_unit_test(other_faults_are_named),
		cmocka_unit_test_teardown(only_a_private_regular_file_opens, remove_files),
		cmocka_unit_test_teardown(a_replaced_ring_reloads_its_new_file, remove_files),
		cmocka_unit_test_teardown(new_keys_are_private_distinct_and_never_overwritten, remove_files),
		cmocka_unit_test_teardown(keys_rotate_and_a_bad_reload_keeps_them, remove_files),
		cmocka_unit_test_teardown(a_seal_covers_all_of_its_request, remove_files),
		cmocka_unit_test_teardown(a_reply_fits_one_request_only, remove_files),
	};
	unsigned char secret[KEY_SECRET_BYTES];
	keyfile_format(memset(secret, 1, sizeof secret), old_line);
	keyfile_format(memset(secret, 2, sizeof secret), new_line);
	if (!mkdtemp(directory) || chdir(directory) < 0)
		return 1;
	int failures = cmocka_run_group_tests(tests, NULL, NULL);
	return rmdir(directory) < 0 || failures;
}
