/* Counts and fails the allocations of statically linked code, through the linker's --wrap. For one thread. */
#pragma once

#include <stdbool.h>

struct allocation_faults {
	bool (*should_fail)(void); /* asked before each allocation; NULL for never */
	long live;		   /* allocated less freed. Memory from asprintf and its kin is seen only when freed */
	long failed;
};

extern struct allocation_faults allocations;

/* Lets `count` allocations succeed, then fails one or, if `lasting`, all. Resets `failed`. */
void allocations_fail_after(long count, bool lasting);
void allocations_succeed(void);
