#include "tests/unit/allocation.h"

#include <errno.h>
#include <malloc.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>

void *__real_malloc(size_t size), *__wrap_malloc(size_t size);
void *__real_calloc(size_t count, size_t size), *__wrap_calloc(size_t count, size_t size);
void *__real_realloc(void *old, size_t size), *__wrap_realloc(void *old, size_t size);
void *__real_reallocarray(void *old, size_t count, size_t size);
void *__wrap_reallocarray(void *old, size_t count, size_t size);
char *__real_strdup(const char *text), *__wrap_strdup(const char *text);
char *__real_strndup(const char *text, size_t size), *__wrap_strndup(const char *text, size_t size);
__attribute__((format(printf, 2, 3))) int __wrap_asprintf(char **ret_text, const char *format, ...);
__attribute__((format(printf, 3, 4))) int __wrap___asprintf_chk(char **ret_text, int level, const char *format, ...);
void __real_free(void *memory), __wrap_free(void *memory);

struct allocation_faults allocations;

static atomic_long countdown;
static atomic_bool keep_failing;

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

long allocations_fail_each(void (*attempt)(long count, bool lasting))
{
	for (long count = 0;; count++) {
		attempt(count, false);
		if (allocations.failed == 0)
			return count;
		attempt(count, true);
	}
}

static bool fails(void)
{
	allocation_judge *should_fail = allocations.should_fail;
	if (!should_fail || !should_fail())
		return false;
	allocations.failed++;
	errno = ENOMEM;
	return true;
}

static void *counted(void *memory)
{
	allocations.live += memory != NULL;
	allocations.live_bytes += (long)malloc_usable_size(memory);
	return memory;
}

static void *resized(size_t old_size, void *memory)
{
	if (memory)
		allocations.live_bytes += (long)malloc_usable_size(memory) - (long)old_size;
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
	size_t old_size = malloc_usable_size(old);
	return old ? resized(old_size, __real_realloc(old, size)) : counted(__real_realloc(NULL, size));
}

void *__wrap_reallocarray(void *old, size_t count, size_t size)
{
	if (fails())
		return NULL;
	size_t old_size = malloc_usable_size(old);
	return old ? resized(old_size, __real_reallocarray(old, count, size))
		   : counted(__real_reallocarray(NULL, count, size));
}

char *__wrap_strdup(const char *text)
{
	return fails() ? NULL : counted(__real_strdup(text));
}

char *__wrap_strndup(const char *text, size_t size)
{
	return fails() ? NULL : counted(__real_strndup(text, size));
}

__attribute__((format(printf, 2, 0))) static int print_new(char **ret_text, const char *format, va_list arguments)
{
	int length = fails() ? -1 : vasprintf(ret_text, format, arguments);
	if (length >= 0)
		counted(*ret_text);
	return length;
}

int __wrap_asprintf(char **ret_text, const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	int length = print_new(ret_text, format, arguments);
	va_end(arguments);
	return length;
}

/* What _FORTIFY_SOURCE turns asprintf into. */
int __wrap___asprintf_chk(char **ret_text, int level, const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	int length = print_new(ret_text, format, arguments);
	va_end(arguments);
	return length;
}

void __wrap_free(void *memory)
{
	allocations.live -= memory != NULL;
	allocations.live_bytes -= (long)malloc_usable_size(memory);
	__real_free(memory);
}
