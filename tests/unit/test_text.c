#include "core/text.h"
#include "tests/unit/unit.h"

static void assert_escaped(const char *text, size_t size, const char *expected)
{
	char *out = test_malloc(size);
	assert_string_equal(text_escape(out, size, text), expected);
	test_free(out);
}

static void printable_text_is_kept(void **state)
{
	const char *text = "a \"b\" \xc3\xa9 \xe2\x82\xac \xf0\x9f\x94\x92";
	assert_escaped(text, 64, text);
}

static void controls_are_escaped(void **state)
{
	assert_escaped("a\n\x1b[0m\x7f\\", 64, "a\\x0a\\x1b[0m\\x7f\\x5c");
	assert_escaped("\xc2\x9b", 64, "\\xc2\\x9b");
	assert_escaped("\xe2\x80\xa8", 64, "\\xe2\\x80\\xa8");
}

static void invalid_utf8_is_escaped(void **state)
{
	assert_escaped("\xff\x80", 64, "\\xff\\x80");
	assert_escaped("\xc0\xaf", 64, "\\xc0\\xaf");
	assert_escaped("\xed\xa0\x80", 64, "\\xed\\xa0\\x80");
	assert_escaped("\xf4\x90\x80\x80", 64, "\\xf4\\x90\\x80\\x80");
	assert_escaped("\xe2\x82", 64, "\\xe2\\x82");
}

static void long_text_is_cut_at_a_character(void **state)
{
	assert_escaped("abc", 1, "");
	assert_escaped("a\xe2\x82\xac", 4, "a");
	assert_escaped("a\xe2\x82\xac", 5, "a\xe2\x82\xac");
	assert_escaped("a\n", 5, "a");
	assert_escaped("a\n", 6, "a\\x0a");
}

static void escaped_text_is_not_escaped_again(void **state)
{
	char out[64];
	assert_string_equal(text_printable(out, sizeof out, "\\x0a\n"), "\\x0a\\x0a");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(printable_text_is_kept),
		cmocka_unit_test(controls_are_escaped),
		cmocka_unit_test(invalid_utf8_is_escaped),
		cmocka_unit_test(long_text_is_cut_at_a_character),
		cmocka_unit_test(escaped_text_is_not_escaped_again),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
