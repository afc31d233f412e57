/* What every fuzz target shares. A target checks properties too, and aborts when one fails. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define REQUIRE(condition) ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #condition))

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

_Noreturn void fuzz_fail(const char *file, int line, const char *condition);

/* The input up to its first NUL, as a string to free. */
char *fuzz_string(const uint8_t *data, size_t size);

/* Whether `text`, which may be NULL, could go to a log or a terminal as it is. */
bool fuzz_is_printable(const char *text);

/* Visits the first `most` lines. */
void fuzz_each_line(const uint8_t *data, size_t size, size_t most,
		    void (*visit)(void *context, const char *line, size_t length), void *context);
