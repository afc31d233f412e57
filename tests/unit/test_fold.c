#include "core/fold.h"
#include "core/key.h"
#include "tests/unit/seeded.h"
#include "tests/unit/unit.h"

#include <limits.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>
#include <wctype.h>

enum { NAME_BYTES = 64 };

/* It also checks that the four functions agree. */
static bool are_alike(const char *one, const char *other)
{
	char texts[2][NAME_BYTES];
	char *keys[2] = { key_for_path("v", one), key_for_path("v", other) };
	assert_true(keys[0] && keys[1]);
	bool alike = fold_keys_are_alike(keys[0], keys[1]);
	assert_int_equal(fold_texts_are_alike(one, other), alike);
	for (int i = 0; i < 2; i++) {
		const char *text = i ? other : one;
		assert_true(strlen(text) < NAME_BYTES);
		fold_text(memcpy(texts[i], text, strlen(text) + 1));
		assert_true(strlen(texts[i]) <= strlen(text));
		fold_key(keys[i]);
		char *expected = key_for_path("v", texts[i]);
		assert_string_equal(keys[i], expected);
		free(expected);
	}
	assert_int_equal(strcmp(keys[0], keys[1]) == 0, alike);
	free(keys[0]);
	free(keys[1]);
	return alike;
}

static void names_that_differ_only_in_case_are_alike(void **state)
{
	assert_true(are_alike("/Dir/Job.lock", "/dIR/job.LOCK"));
	assert_true(are_alike("/Été 100%", "/éTÉ 100%"));
	assert_true(are_alike("/ΟΔΟΣ", "/οδος"));
	assert_true(are_alike("/\u212a\u017f\u0131\u0130", "/ksii"));
	assert_true(are_alike("/\u023a", "/\u2c65"));
	assert_true(are_alike("/\U00010400", "/\U00010428"));
}

static void other_names_are_not(void **state)
{
	assert_false(are_alike("/job", "/jobs"));
	assert_false(are_alike("/é", "/e"));
	assert_false(are_alike("/[@", "/{`"));
	assert_false(are_alike("/×", "/÷"));
	assert_false(are_alike("/Ā", "/Ă"));
	assert_false(are_alike("/\xc9", "/\xe9"));
	assert_false(are_alike("/\xc9", "/É"));
	assert_false(are_alike("/\xc1\xa1", "/a"));
	assert_false(are_alike("/%C3%A9", "/é"));
}

static void only_a_keys_path_is_folded(void **state)
{
	char by_path[] = "abc:path:/a%C3%A9%2", by_inode[] = "abc:hl:fe.12";
	fold_key(by_path);
	fold_key(by_inode);
	assert_string_equal(by_path, "abc:path:/A%C3%89%2");
	assert_string_equal(by_inode, "abc:hl:fe.12");
}

static void any_bytes_fold_as_their_key_does(void **state)
{
	static const char bytes[] = "aZ%/ 3C\x80\x84\xa9\xaa\xbf\xc0\xc3\xe2\xf0\x90\xff";
	uint64_t seed = 1;
	for (int round = 0; round < 20000; round++) {
		char name[9] = { 0 }, folded[sizeof name];
		for (uint32_t i = seeded_below(&seed, sizeof name); i > 0; i--)
			name[i - 1] = bytes[seeded_below(&seed, sizeof bytes - 1)];
		fold_text(memcpy(folded, name, sizeof name));
		assert_true(are_alike(name, folded));
	}
}

static void encode(wint_t point, char ret_text[MB_LEN_MAX + 1])
{
	size_t length = wcrtomb(ret_text, (wchar_t)point, NULL);
	assert_true(length <= MB_LEN_MAX);
	ret_text[length] = '\0';
}

/* A newer C library has more letters than the table, but not in these blocks. */
static bool is_in_a_full_block(wint_t point)
{
	return point < 0x180 || (point >= 0x370 && point < 0x590) || (point >= 0x1e00 && point < 0x2000) ||
	       (point >= 0xff00 && point < 0xff60);
}

static void the_table_agrees_with_the_c_library(void **state)
{
	assert_non_null(setlocale(LC_CTYPE, "C.UTF-8"));
	for (wint_t point = 1; point < 0x20000; point = point == 0xd7ff ? 0xe000 : point + 1) {
		char text[MB_LEN_MAX + 1], other[MB_LEN_MAX + 1];
		encode(point, text);
		if (is_in_a_full_block(point)) {
			encode(towupper(point), other);
			assert_true(are_alike(text, other));
			encode(towlower(point), other);
			assert_true(are_alike(text, other));
		}
		fold_text(text);
		wchar_t folded;
		assert_int_equal(mbrtowc(&folded, text, strlen(text), NULL), strlen(text));
		assert_int_equal(towlower(towupper((wint_t)folded)), towlower(towupper(point)));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(names_that_differ_only_in_case_are_alike),
		cmocka_unit_test(other_names_are_not),
		cmocka_unit_test(only_a_keys_path_is_folded),
		cmocka_unit_test(any_bytes_fold_as_their_key_does),
		cmocka_unit_test(the_table_agrees_with_the_c_library),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
