/* Who a request comes from, and whom that process descends from. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Pids are reused: a process is this one if it has the pid and started no later than `seen_ms`.
 * Pid 0 is a process outside the daemon's pid namespace. */
struct process_id {
	int32_t pid;
	int64_t seen_ms;
};

struct process_list {
	struct process_id *processes; /* to free */
	size_t count;
};

/* The process that `thread` belongs to, or `thread` itself if it has ended. Reads /proc only for a thread that
 * neither leads its process nor belongs to the one found last. */
int32_t process_of_thread(int32_t thread);

bool process_exists(int32_t pid);
/* False only if it is known to have ended; a zombie has. It waits as lineage_read does. */
bool process_may_be_running(struct process_id process);

/* The raw name, or "" if it cannot be read. Never waits for the process. */
void process_command(int32_t pid, char *out, size_t size);

/* Whether a signal is pending that will end the thread's process: 1, 0 or -errno. */
int process_is_dying(int32_t thread);

/* Kills these processes and their descendants, but never init or the daemon. Returns how many, or -errno. It waits
 * for no other process, but for these as lineage_read does. */
int process_kill_families(const struct process_id *heads, size_t count);

enum { LINEAGE_MAX = 128, CACHED_LINEAGES = 256 };

/* A process and its ancestors, nearest first. */
struct lineage {
	bool complete;
	size_t count;
	struct ancestor {
		int32_t pid;
		int64_t started_ms;
	} ancestors[LINEAGE_MAX];
};

static inline bool ancestor_is(struct ancestor ancestor, struct process_id process)
{
	return ancestor.pid == process.pid && ancestor.started_ms <= process.seen_ms;
}

/* Complete lineages, by pid. */
struct lineage_cache {
	pthread_mutex_t mutex; /* guards the rest; no other lock is taken under it */
	struct lineage entries[CACHED_LINEAGES];
};

/* Reading a process's start time waits while it is in execve, which in turn waits for its FLUSH requests. So hold no
 * lock, and never call this from a FLUSH.
 *
 * With a cache it reads only the processes that are new to it. The result may then name ancestors that have ended
 * since, but lacks none: an orphan is adopted by one that it had. */
void lineage_read(struct lineage_cache *cache, int32_t thread, struct lineage *ret_lineage);
