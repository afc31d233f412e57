#include "tests/unit/allocation.h"

#include <errno.h>
#include <stddef.h>

void *__real_malloc(size_t size), *__wrap_malloc(size_t size);
void *__real_calloc(size_t count, size_t size), *__wrap_calloc(size_t count, size_t size);
void *__real_realloc(void *old, size_t size), *__wrap_realloc(void *old, size_t size);
char *__real_strdup(const char *text), *__wrap_strdup(const char *text);
char *__real_strndup(const char *text, size_t size), *__wrap_strndup(const char *text, size_t size);
void __real_free(void *memory), __wrap_free(void *memory);

struct allocation_faults allocations;

static long countdown;
static bool keep_failing;

static bool count_down(void)
{
	return keep_failing ? countdown-- <= 0 : countdown-- == 0;
}

void allocations_fail_after(long count, bool lasting)
{
	countdown = count;
	keep_failing = lasting;
	allocations.failed = 0;
	allocations.should_fail = count_down;
}

void allocations_succeed(void)
{
	allocations.should_fail = NULL;
}

static bool fails(void)
{
	if (!allocations.should_fail || !allocations.should_fail())
		return false;
	allocations.failed++;
	errno = ENOMEM;
	return true;
}

static void *counted(void *memory)
{
	allocations.live += memory != NULL;
	return memory;
}

void *__wrap_malloc(size_t size)
{
	return fails() ? NULL : counted(__real_malloc(size));
}

void *__wrap_calloc(size_t count, size_t size)
{
	return fails() ? NULL : counted(__real_calloc(count, size));
}

void *__wrap_realloc(void *old, size_t size)
{
	if (fails())
		return NULL;
	return old ? __real_realloc(old, size) : counted(__real_realloc(NULL, size));
}

char *__wrap_strdup(const char *text)
{
	return fails() ? NULL : counted(__real_strdup(text));
}

char *__wrap_strndup(const char *text, size_t size)
{
	return fails() ? NULL : counted(__real_strndup(text, size));
}

void __wrap_free(void *memory)
{
	allocations.live -= memory != NULL;
	__real_free(memory);
}
