#include "fs/backing/rights.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { PROC_PATH_BYTES = 64, USUAL_GROUPS = 32, IDS_IN_STATUS = 4 };

static FILE *open_proc(pid_t thread, const char *name)
{
	char path[PROC_PATH_BYTES];
	snprintf(path, sizeof path, "/proc/%d/%s", thread, name);
	return fopen(path, "re");
}

bool rights_can_be_read(void)
{
	char number[PROC_PATH_BYTES] = "";
	return readlink("/proc/self", number, sizeof number - 1) > 0 && strtol(number, NULL, 10) == getpid();
}

int rights_add_group(struct rights *rights, gid_t group)
{
	if (rights->group_count == rights->group_capacity) {
		size_t capacity = rights->group_capacity ? 2 * rights->group_capacity : USUAL_GROUPS;
		gid_t *groups = reallocarray(rights->groups, capacity, sizeof *groups);
		if (!groups)
			return -ENOMEM;
		rights->groups = groups;
		rights->group_capacity = capacity;
	}
	rights->groups[rights->group_count++] = group;
	return 0;
}

static int parse_groups(char *text, struct rights *rights)
{
	for (char *end;; text = end) {
		gid_t group = (gid_t)strtoul(text, &end, 10);
		if (end == text)
			return 0;
		int r = rights_add_group(rights, group);
		if (r < 0)
			return r;
	}
}

/* The last of the real, effective, saved and file system ids. */
static unsigned long parse_file_system_id(char *text)
{
	unsigned long id = 0;
	for (int i = 0; i < IDS_IN_STATUS; i++)
		id = strtoul(text, &text, 10);
	return id;
}

/* The kernel escapes a newline in the command's name, so no line can be forged. */
static int parse_status_line(char *line, struct rights *rights)
{
	char *value = line;
	const char *field = strsep(&value, ":");
	if (!value)
		return 0;
	if (strcmp(field, "Uid") == 0)
		rights->uid = parse_file_system_id(value);
	if (strcmp(field, "Gid") == 0)
		rights->gid = parse_file_system_id(value);
	if (strcmp(field, "Groups") == 0)
		return parse_groups(value, rights);
	if (strcmp(field, "CapEff") == 0)
		rights->capabilities = strtoull(value, NULL, 16);
	return 0;
}

static int read_status(pid_t thread, struct rights *rights)
{
	FILE *status = open_proc(thread, "status");
	if (!status)
		return -errno;
	char *line = NULL;
	size_t size = 0;
	int r = 0;
	while (r == 0 && getline(&line, &size, status) >= 0)
		r = parse_status_line(line, rights);
	if (r == 0 && !feof(status))
		r = -errno;
	free(line);
	fclose(status);
	return r;
}

int rights_read(pid_t thread, struct rights *rights)
{
	rights->capabilities = 0;
	rights->group_count = 0;
	int r = read_status(thread, rights);
	if (r == 0)
		return 0;
	rights->uid = (uid_t)-1;
	rights->gid = (gid_t)-1;
	rights->capabilities = 0;
	rights->group_count = 0;
	return r == -ENOENT || r == -ESRCH ? 0 : r;
}

ino_t rights_namespace(pid_t thread)
{
	char path[PROC_PATH_BYTES];
	snprintf(path, sizeof path, "/proc/%d/ns/user", thread);
	struct stat found;
	return stat(path, &found) == 0 ? found.st_ino : 0;
}

/* Each line is "INSIDE OUTSIDE COUNT". To a reader in another namespace, OUTSIDE is in the reader's own numbers. */
static bool map_has(pid_t thread, const char *name, unsigned long id)
{
	FILE *map = open_proc(thread, name);
	if (!map)
		return false;
	bool found = false;
	for (char line[PROC_PATH_BYTES]; !found && fgets(line, sizeof line, map);) {
		char *rest;
		(void)strtoul(line, &rest, 10);
		unsigned long first = strtoul(rest, &rest, 10);
		unsigned long count = strtoul(rest, NULL, 10);
		found = id >= first && id - first < count;
	}
	fclose(map);
	return found;
}

bool rights_namespace_maps(pid_t thread, uid_t uid, gid_t gid)
{
	return map_has(thread, "uid_map", uid) && map_has(thread, "gid_map", gid);
}
