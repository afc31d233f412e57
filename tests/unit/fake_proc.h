/* Made-up processes in /proc, for statically linked code. Their pids are beyond the kernel's limit, so none is real. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

enum { FAKE_PID = 1 << 23, FAKE_PROCESSES = 512 };

/* Counts the attempts to open a made-up process's /proc/PID/stat. */
extern atomic_int fake_proc_reads;

void fake_proc_reset(void);
/* `pid` is FAKE_PID plus less than FAKE_PROCESSES. `started_ms` is a multiple of a second. */
void fake_proc_add(int32_t pid, int32_t parent, int64_t started_ms);
void fake_proc_remove(int32_t pid);
