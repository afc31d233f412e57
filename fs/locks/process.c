#include "fs/locks/process.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
	PROC_PATH_BYTES = 64,
	STAT_FIELD_PARENT = 4, /* as numbered in proc(5) */
	STAT_FIELD_START = 22,
	LINEAGE_ATTEMPTS = 3,
	KILL_SWEEPS = 16,
};

/* Reads the start of /proc/PID/NAME as a string. */
static int read_proc(int32_t pid, const char *name, char *text, size_t size)
{
	char path[PROC_PATH_BYTES];
	snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return -errno;
	ssize_t length = read(fd, text, size - 1);
	int result = length < 0 ? -errno : 0;
	close(fd);
	text[length < 0 ? 0 : length] = '\0';
	return result;
}

static bool thread_belongs_to(int32_t thread, int32_t pid)
{
	return tgkill(pid, thread, 0) == 0 || errno == EPERM;
}

int32_t process_of_thread(int32_t thread)
{
	static const char field[] = "\nTgid:";
	static _Thread_local int32_t found_last;
	if (thread <= 0 || thread_belongs_to(thread, thread))
		return thread;
	if (found_last && thread_belongs_to(thread, found_last))
		return found_last;
	char status[256];
	const char *line = read_proc(thread, "status", status, sizeof status) < 0 ? NULL : strstr(status, field);
	if (!line)
		return thread;
	found_last = (int32_t)strtol(line + strlen(field), NULL, 10);
	return found_last;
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

static int read_ancestor(int32_t pid, struct ancestor *ret_ancestor, int32_t *ret_parent)
{
	char stat[1024];
	int result = read_proc(pid, "stat", stat, sizeof stat);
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

static void walk_up(int32_t pid, struct lineage *lineage)
{
	lineage->count = 0;
	while (pid > 0 && lineage->count < LINEAGE_MAX &&
	       read_ancestor(pid, &lineage->ancestors[lineage->count], &pid) == 0)
		lineage->count++;
	lineage->complete = pid == 0;
}

void lineage_read(int32_t thread, struct lineage *ret_lineage)
{
	int32_t pid = process_of_thread(thread);
	/* An ancestor may exit in the middle of a walk. */
	for (int attempt = 0; attempt < LINEAGE_ATTEMPTS; attempt++) {
		walk_up(pid, ret_lineage);
		if (ret_lineage->complete)
			return;
	}
}

bool lineage_includes(const struct lineage *lineage, struct sighting process)
{
	for (size_t i = 0; i < lineage->count; i++)
		if (lineage->ancestors[i].pid == process.pid && lineage->ancestors[i].started_ms <= process.seen_ms)
			return true;
	return false;
}

struct victims {
	const struct sighting *heads;
	size_t head_count;
	int32_t *stopped;
	size_t count;
};

static bool is_new_victim(const struct victims *victims, int32_t pid)
{
	if (pid <= 1 || pid == getpid())
		return false;
	for (size_t i = 0; i < victims->count; i++)
		if (victims->stopped[i] == pid)
			return false;
	struct lineage lineage;
	lineage_read(pid, &lineage);
	for (size_t i = 0; i < victims->head_count; i++)
		if (victims->heads[i].pid > 1 && lineage_includes(&lineage, victims->heads[i]))
			return true;
	return false;
}

/* Returns how many more it stopped, or -errno. */
static int stop_victims(struct victims *victims)
{
	DIR *processes = opendir("/proc");
	if (!processes)
		return -errno;
	int found = 0;
	for (struct dirent *entry; (entry = readdir(processes));) {
		int32_t pid = (int32_t)strtol(entry->d_name, NULL, 10);
		if (!is_new_victim(victims, pid))
			continue;
		int32_t *stopped = reallocarray(victims->stopped, victims->count + 1, sizeof *stopped);
		if (!stopped) {
			found = -ENOMEM;
			break;
		}
		victims->stopped = stopped;
		if (kill(pid, SIGSTOP) == 0) {
			stopped[victims->count++] = pid;
			found++;
		}
	}
	closedir(processes);
	return found;
}

/* Killing a parent would orphan a child that it had just made, and so hide it. Hence all are stopped first. */
int process_kill_families(const struct sighting *heads, size_t count)
{
	struct victims victims = { .heads = heads, .head_count = count };
	int found = 1, killed = 0;
	for (int sweep = 0; sweep < KILL_SWEEPS && found > 0; sweep++)
		found = stop_victims(&victims);
	for (size_t i = victims.count; i-- > 0;)
		killed += kill(victims.stopped[i], SIGKILL) == 0;
	free(victims.stopped);
	return found < 0 ? found : killed;
}
