/* Counts and fails the allocations of statically linked code, on any thread, through the linker's --wrap. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

typedef bool allocation_judge(void);

struct allocation_faults {
	allocation_judge *_Atomic should_fail; /* asked before each allocation; NULL for never */
	atomic_long live; /* allocated less freed. Memory from a shared library is seen only when freed */
	atomic_long live_bytes;
	atomic_long failed;
};

extern struct allocation_faults allocations;

/* Lets `count` allocations succeed, then fails one or, if `lasting`, all. Resets `failed`. */
void allocations_fail_after(long count, bool lasting);
void allocations_succeed(void);

/* Fails each allocation in turn, once and for good. `attempt` passes its arguments to allocations_fail_after, and is
 * repeated until nothing fails. Returns how many allocations it makes. */
long allocations_fail_each(void (*attempt)(long count, bool lasting));
