#include "core/wire_arena.h"

#include "core/bounds.h"

#include <errno.h>
#include <jansson.h>
#include <setjmp.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

enum {
#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
	FIRST_BLOCK_BYTES = 0, /* a block for each allocation, so that ASan sees an overrun */
	BLOCK_BYTES = 0,
#else
	FIRST_BLOCK_BYTES = 8 << 10, /* holds the usual message */
	BLOCK_BYTES = 64 << 10,
#endif
	CAP_BYTES = 12 * LIMIT_BODY_BYTES, /* over twice what the fullest batch takes */
};

struct wire_arena {
	struct wire_arena *older;
	alignas(max_align_t) char bytes[];
};

struct run {
	struct wire_arena *newest;
	size_t used, room; /* of the newest block */
	size_t total;
	int failure;
	/* jansson's lexer does not check every allocation, so it must never see one fail. */
	jmp_buf escape;
};

static _Thread_local struct run *current;

static void add_block(struct run *run, size_t at_least)
{
	size_t size = run->newest ? BLOCK_BYTES : FIRST_BLOCK_BYTES;
	if (size < at_least)
		size = at_least;
	run->total += size;
	struct wire_arena *block = run->total <= CAP_BYTES ? malloc(sizeof *block + size) : NULL;
	if (!block) {
		run->failure = run->total <= CAP_BYTES ? -ENOMEM : -E2BIG;
		longjmp(run->escape, 1);
	}
	block->older = run->newest;
	run->newest = block;
	run->used = 0;
	run->room = size;
}

static void *allocate(size_t size)
{
	struct run *run = current;
	if (!run)
		return malloc(size);
	size = (size + alignof(max_align_t) - 1) & -alignof(max_align_t);
	if (size >= run->room)
		add_block(run, size);
	void *memory = run->newest->bytes + run->used;
	run->used += size;
	run->room -= size;
	return memory;
}

static void release(void *memory)
{
	if (!current)
		free(memory);
}

/* Before main, because jansson's allocator and hash seed are global and unguarded. */
__attribute__((constructor)) static void install(void)
{
	json_set_alloc_funcs(allocate, release);
	json_object_seed(0);
}

void *wire_arena_take(size_t size)
{
	return memset(allocate(size), 0, size);
}

static int run_or_escape(int (*work)(void *context), void *context)
{
	if (setjmp(current->escape))
		return current->failure;
	return work(context);
}

int wire_arena_run(int (*work)(void *context), void *context, struct wire_arena **ret_arena)
{
	struct run run = { 0 };
	current = &run;
	int r = run_or_escape(work, context);
	current = NULL;
	if (r < 0)
		wire_arena_free(run.newest);
	else
		*ret_arena = run.newest;
	return r;
}

void wire_arena_free(struct wire_arena *arena)
{
	while (arena) {
		struct wire_arena *older = arena->older;
		free(arena);
		arena = older;
	}
}
