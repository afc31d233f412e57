/* The memory of one message. jansson allocates for every token, so its allocations are bumped out of a few
 * blocks and dropped together. That also caps what a hostile body can cost. */
#pragma once

#include <stddef.h>

struct wire_arena;

/* Runs `work` with a new arena as this thread's JSON allocator; elsewhere jansson goes on using malloc. When memory
 * or the cap runs out, `work` is abandoned at that allocation, so it must own nothing outside the arena by then.
 * Returns 0 with the arena, or frees it and returns what `work` did, -ENOMEM or -E2BIG. */
int wire_arena_run(int (*work)(void *context), void *context, struct wire_arena **ret_arena);
void wire_arena_free(struct wire_arena *arena);

/* Only inside `work`. Zeroed, and never NULL. */
void *wire_arena_take(size_t size);
