#include "tests/fuzz/fuzz.h"

#include "core/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void fuzz_fail(const char *file, int line, const char *condition)
{
	fprintf(stderr, "%s:%d: failed: %s\n", file, line, condition);
	abort();
}

char *fuzz_string(const uint8_t *data, size_t size)
{
	char *text = strndup((const char *)data, size);
	REQUIRE(text);
	return text;
}

bool fuzz_is_printable(const char *text)
{
	if (!text)
		return true;
	size_t size = strlen(text) + 1;
	char *shown = malloc(size);
	REQUIRE(shown);
	bool same = strcmp(text_printable(shown, size, text), text) == 0;
	free(shown);
	return same;
}
