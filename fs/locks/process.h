/* Who a request comes from, and whom that process descends from. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Pids are reused: a process is this one if it has the pid and started no later than `seen_ms`.
 * Pid 0 is a process outside the daemon's pid namespace. */
struct sighting {
	int32_t pid;
	int64_t seen_ms;
};

enum { LINEAGE_MAX = 128 };

/* A process and its ancestors, nearest first. */
struct lineage {
	bool complete;
	size_t count;
	struct ancestor {
		int32_t pid;
		int64_t started_ms;
	} ancestors[LINEAGE_MAX];
};

/* The process that `thread` belongs to, or `thread` itself if it has ended. Reads /proc only for a thread that
 * neither leads its process nor belongs to the one found last. */
int32_t process_of_thread(int32_t thread);

bool process_exists(int32_t pid);

/* The raw name, or "" if it cannot be read. Never waits for the process. */
void process_command(int32_t pid, char *out, size_t size);

/* This waits for any of them that is in execve, which in turn waits for its FLUSH requests. So hold no lock, and
 * never call it from a FLUSH. */
void lineage_read(int32_t thread, struct lineage *ret_lineage);

/* Whether the lineage is known to include that process. */
bool lineage_includes(const struct lineage *lineage, struct sighting process);

/* Kills these processes and their descendants, but never init or the daemon. Returns how many, or -errno.
 * It blocks as lineage_read does. */
int process_kill_families(const struct sighting *heads, size_t count);
