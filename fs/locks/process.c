#include "fs/locks/process.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
	PROC_PATH_BYTES = 64,
	STAT_FIELD_PARENT = 4, /* as numbered in proc(5) */
	STAT_FIELD_START = 22,
	LINEAGE_ATTEMPTS = 3,
	KILL_SWEEPS = LINEAGE_MAX,
};

/* Reads the start of a file as a string. */
static int read_text(const char *path, char *text, size_t size)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return -errno;
	ssize_t length = read(fd, text, size - 1);
	int result = length < 0 ? -errno : 0;
	close(fd);
	text[length < 0 ? 0 : length] = '\0';
	return result;
}

static int read_proc(int32_t pid, const char *name, char *text, size_t size)
{
	char path[PROC_PATH_BYTES];
	snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
	return read_text(path, text, size);
}

static bool thread_belongs_to(int32_t thread, int32_t pid)
{
	return tgkill(pid, thread, 0) == 0 || errno == EPERM;
}

/* A number from the first lines of /proc/PID/status, or -1. `field` is as in "\nTgid:". */
static int32_t read_status_number(int32_t pid, const char *field)
{
	char status[256];
	if (read_proc(pid, "status", status, sizeof status) < 0)
		return -1;
	const char *line = strstr(status, field);
	return line ? (int32_t)strtol(line + strlen(field), NULL, 10) : -1;
}

int32_t process_of_thread(int32_t thread)
{
	static _Thread_local int32_t found_last;
	if (thread <= 0 || thread_belongs_to(thread, thread))
		return thread;
	if (found_last && thread_belongs_to(thread, found_last))
		return found_last;
	int32_t pid = read_status_number(thread, "\nTgid:");
	if (pid < 0)
		return thread;
	found_last = pid;
	return pid;
}

bool process_exists(int32_t pid)
{
	return pid <= 0 || kill(pid, 0) == 0 || errno != ESRCH;
}

void process_command(int32_t pid, char *out, size_t size)
{
	if (read_proc(pid, "comm", out, size) < 0)
		out[0] = '\0';
	size_t length = strlen(out);
	if (length > 0 && out[length - 1] == '\n')
		out[length - 1] = '\0';
}

static uint64_t signal_bit(int number)
{
	return UINT64_C(1) << (number - 1);
}

/* Adds the line's mask to `signals`, if the line is that field's. */
static void add_signals(const char *line, const char *field, uint64_t *signals)
{
	if (strncmp(line, field, strlen(field)) == 0)
		*signals |= strtoull(line + strlen(field), NULL, 16);
}

/* The kernel turns a fatal signal into a pending SIGKILL only for a thread that has no signal pending yet, and never
 * one that dumps core. So the masks are read. */
int process_is_dying(int32_t thread)
{
	char path[PROC_PATH_BYTES];
	snprintf(path, sizeof path, "/proc/%d/status", thread);
	FILE *status = fopen(path, "re");
	if (!status)
		return -errno;
	uint64_t pending = 0;
	uint64_t survived = signal_bit(SIGCHLD) | signal_bit(SIGCONT) | signal_bit(SIGSTOP) | signal_bit(SIGTSTP) |
			    signal_bit(SIGTTIN) | signal_bit(SIGTTOU) | signal_bit(SIGURG) | signal_bit(SIGWINCH);
	for (char line[256]; fgets(line, sizeof line, status);) {
		add_signals(line, "SigPnd:", &pending);
		add_signals(line, "ShdPnd:", &pending);
		add_signals(line, "SigBlk:", &survived);
		add_signals(line, "SigIgn:", &survived);
		add_signals(line, "SigCgt:", &survived);
	}
	bool failed = ferror(status);
	fclose(status);
	if (failed)
		return -EIO;
	return (pending & ~survived) != 0;
}

/* It reads the first thread's file, as /proc/PID/stat would add up the times of all threads. */
static int read_ancestor(int32_t pid, struct ancestor *ret_ancestor, int32_t *ret_parent)
{
	char path[PROC_PATH_BYTES], stat[1024];
	snprintf(path, sizeof path, "/proc/%d/task/%d/stat", pid, pid);
	int result = read_text(path, stat, sizeof stat);
	if (result < 0)
		return result;
	/* The second field is the command, which may hold spaces and parentheses. */
	const char *cursor = strrchr(stat, ')');
	for (int field = 3; cursor && (cursor = strchr(cursor + 1, ' ')); field++) {
		if (field == STAT_FIELD_PARENT)
			*ret_parent = (int32_t)strtol(cursor, NULL, 10);
		if (field == STAT_FIELD_START) {
			*ret_ancestor =
				(struct ancestor){ pid, strtoll(cursor, NULL, 10) * 1000 / sysconf(_SC_CLK_TCK) };
			return 0;
		}
	}
	return -EBADMSG;
}

bool process_may_be_running(struct process_id process)
{
	struct pollfd ending = { .fd = (int)syscall(SYS_pidfd_open, process.pid, 0), .events = POLLIN };
	if (ending.fd < 0)
		return errno != ESRCH;
	bool has_ended = poll(&ending, 1, 0) > 0;
	close(ending.fd);
	struct ancestor now;
	int32_t parent;
	return !has_ended && (read_ancestor(process.pid, &now, &parent) < 0 || ancestor_is(now, process));
}

static struct lineage *cached_lineage_of(struct lineage_cache *cache, int32_t pid)
{
	return &cache->entries[pid % CACHED_LINEAGES];
}

/* Adds the ancestors of the lineage's last process, if the cache has them. */
static bool complete_from_cache(struct lineage_cache *cache, struct lineage *lineage)
{
	size_t last = lineage->count - 1;
	struct ancestor process = lineage->ancestors[last];
	pthread_mutex_lock(&cache->mutex);
	const struct lineage *cached = cached_lineage_of(cache, process.pid);
	bool is_same_process =
		cached->ancestors[0].pid == process.pid && cached->ancestors[0].started_ms == process.started_ms;
	if (is_same_process && last + cached->count <= LINEAGE_MAX) {
		memcpy(&lineage->ancestors[last], cached->ancestors, cached->count * sizeof process);
		lineage->count = last + cached->count;
		lineage->complete = true;
	}
	pthread_mutex_unlock(&cache->mutex);
	return lineage->complete;
}

/* Keeps the lineage of each of the first `count` processes, so that their other children find it too. */
static void remember(struct lineage_cache *cache, const struct lineage *lineage, size_t count)
{
	pthread_mutex_lock(&cache->mutex);
	for (size_t i = count; i-- > 0;) {
		struct lineage *cached = cached_lineage_of(cache, lineage->ancestors[i].pid);
		cached->count = lineage->count - i;
		memcpy(cached->ancestors, &lineage->ancestors[i], cached->count * sizeof *cached->ancestors);
	}
	pthread_mutex_unlock(&cache->mutex);
}

static void walk_up(struct lineage_cache *cache, int32_t pid, struct lineage *lineage)
{
	size_t new_count = 0;
	lineage->count = 0;
	lineage->complete = pid == 0;
	while (!lineage->complete && lineage->count < LINEAGE_MAX) {
		if (read_ancestor(pid, &lineage->ancestors[lineage->count], &pid) < 0)
			return;
		lineage->count++;
		if (cache && complete_from_cache(cache, lineage))
			break;
		new_count++;
		lineage->complete = pid == 0;
	}
	if (cache && lineage->complete)
		remember(cache, lineage, new_count);
}

void lineage_read(struct lineage_cache *cache, int32_t thread, struct lineage *ret_lineage)
{
	int32_t pid = process_of_thread(thread);
	/* An ancestor may exit in the middle of a walk. */
	for (int attempt = 0; attempt < LINEAGE_ATTEMPTS; attempt++) {
		walk_up(cache, pid, ret_lineage);
		if (ret_lineage->complete)
			return;
	}
}

struct victims {
	int32_t *pids;
	size_t count;
};

static bool is_victim(const struct victims *victims, int32_t pid)
{
	for (size_t i = 0; i < victims->count; i++)
		if (victims->pids[i] == pid)
			return true;
	return false;
}

/* Returns 0 or -ENOMEM. One that cannot be signalled is listed too, for the sake of its children. */
static int stop_victim(struct victims *victims, int32_t pid)
{
	if (pid <= 1 || pid == getpid() || is_victim(victims, pid))
		return 0;
	int32_t *pids = reallocarray(victims->pids, victims->count + 1, sizeof *pids);
	if (!pids)
		return -ENOMEM;
	victims->pids = pids;
	pids[victims->count++] = pid;
	(void)kill(pid, SIGSTOP); /* the kill meets the same error */
	return 0;
}

static int stop_head(struct victims *victims, struct process_id head)
{
	struct ancestor now;
	int32_t parent;
	if (read_ancestor(head.pid, &now, &parent) < 0 || !ancestor_is(now, head))
		return 0;
	return stop_victim(victims, head.pid);
}

/* /proc/PID/status names the parent without waiting for an execve, as /proc/PID/stat would. */
static int stop_children(struct victims *victims)
{
	DIR *processes = opendir("/proc");
	if (!processes)
		return -errno;
	int r = 0;
	for (struct dirent *entry; r == 0 && (entry = readdir(processes));) {
		int32_t pid = (int32_t)strtol(entry->d_name, NULL, 10);
		if (pid > 0 && is_victim(victims, read_status_number(pid, "\nPPid:")))
			r = stop_victim(victims, pid);
	}
	closedir(processes);
	return r;
}

static int stop_families(struct victims *victims, const struct process_id *heads, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		int r = stop_head(victims, heads[i]);
		if (r < 0)
			return r;
	}
	size_t swept = 0;
	for (int sweep = 0; sweep < KILL_SWEEPS && swept < victims->count; sweep++) {
		swept = victims->count;
		int r = stop_children(victims);
		if (r < 0)
			return r;
	}
	return 0;
}

/* Killing a parent would orphan a child that it had just made, and so hide it. Hence all are stopped first. */
int process_kill_families(const struct process_id *heads, size_t count)
{
	struct victims victims = { 0 };
	int r = stop_families(&victims, heads, count);
	int killed = 0;
	for (size_t i = victims.count; i-- > 0;)
		if (kill(victims.pids[i], SIGKILL) == 0)
			killed++;
	free(victims.pids);
	return r < 0 ? r : killed;
}
