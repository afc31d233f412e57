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

void fuzz_each_line(const uint8_t *data, size_t size, size_t most,
		    void (*visit)(void *context, const char *line, size_t length), void *context)
{
	for (size_t at = 0; at < size && most; most--) {
		const uint8_t *newline = memchr(data + at, '\n', size - at);
		size_t length = newline ? (size_t)(newline - data) - at : size - at;
		visit(context, (const char *)data + at, length);
		at += length + 1;
	}
}
