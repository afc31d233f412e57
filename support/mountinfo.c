#include "support/mountinfo.h"

#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysmacros.h>

static bool is_octal_escape(const char *text)
{
	return text[0] == '\\' && strspn(text + 1, "01234567") >= 3;
}

/* The kernel writes a space, a tab, a newline or a backslash as \OOO. */
static void copy_unescaped(char *out, size_t size, const char *text)
{
	size_t used = 0;
	while (*text && used + 1 < size) {
		if (is_octal_escape(text)) {
			out[used++] = (char)((text[1] - '0') << 6 | (text[2] - '0') << 3 | (text[3] - '0'));
			text += 4;
		} else {
			out[used++] = *text++;
		}
	}
	out[used] = '\0';
}

int mountinfo_parse(char *line, struct mount_entry *ret_entry)
{
	enum { ID, PARENT, DEVICE, ROOT, MOUNTPOINT, OPTIONS, FIXED_FIELDS };
	char *fields[FIXED_FIELDS], *tag;
	line[strcspn(line, "\n")] = '\0';
	for (size_t i = 0; i < FIXED_FIELDS; i++)
		fields[i] = strsep(&line, " ");
	do
		tag = strsep(&line, " ");
	while (tag && strcmp(tag, "-") != 0);
	const char *type = strsep(&line, " "), *source = strsep(&line, " ");
	if (!line)
		return -EBADMSG;

	ret_entry->id = (int)strtol(fields[ID], NULL, 10);
	char *colon;
	unsigned major_number = (unsigned)strtoul(fields[DEVICE], &colon, 10);
	ret_entry->device = makedev(major_number, *colon == ':' ? (unsigned)strtoul(colon + 1, NULL, 10) : 0);
	copy_unescaped(ret_entry->mountpoint, sizeof ret_entry->mountpoint, fields[MOUNTPOINT]);
	copy_unescaped(ret_entry->type, sizeof ret_entry->type, type);
	copy_unescaped(ret_entry->source, sizeof ret_entry->source, source);
	snprintf(ret_entry->options, sizeof ret_entry->options, "%s,%s", fields[OPTIONS], line);
	return 0;
}

long fdinfo_number(int fd, const char *label)
{
	char line[128];
	snprintf(line, sizeof line, "/proc/self/fdinfo/%d", fd);
	FILE *file = fopen(line, "re");
	if (!file)
		return -errno;
	long number = -ENODATA;
	while (number < 0 && fgets(line, sizeof line, file))
		if (strncmp(line, label, strlen(label)) == 0)
			number = strtol(line + strlen(label), NULL, 10);
	fclose(file);
	return number;
}

bool mount_options_have(const char *options, const char *option)
{
	for (const char *word = options;; word++) {
		size_t length = strcspn(word, ",");
		if (length == strlen(option) && memcmp(word, option, length) == 0)
			return true;
		word += length;
		if (!*word)
			return false;
	}
}

int mountinfo_each(void (*visit)(void *context, const struct mount_entry *entry), void *context)
{
	FILE *file = fopen("/proc/self/mountinfo", "re");
	if (!file)
		return -errno;
	char *line = NULL;
	size_t size = 0;
	for (struct mount_entry entry; getline(&line, &size, file) > 0;)
		if (mountinfo_parse(line, &entry) == 0)
			visit(context, &entry);
	int r = feof(file) ? 0 : -EIO;
	free(line);
	fclose(file);
	return r;
}

struct search {
	int id;
	const char *mountpoint;
	struct mount_entry *found;
	bool has_found;
};

static void keep_if_wanted(void *context, const struct mount_entry *entry)
{
	struct search *search = context;
	if (search->mountpoint ? strcmp(entry->mountpoint, search->mountpoint) == 0 : entry->id == search->id) {
		*search->found = *entry;
		search->has_found = true;
	}
}

/* The last one with that id or, if there is one, that mount point. */
static int find_last(int id, const char *mountpoint, struct mount_entry *ret_entry)
{
	struct search search = { .id = id, .mountpoint = mountpoint, .found = ret_entry };
	int r = mountinfo_each(keep_if_wanted, &search);
	if (r < 0)
		return r;
	return search.has_found ? 0 : -ENOENT;
}

int mountinfo_of_fd(int fd, struct mount_entry *ret_entry)
{
	int id = (int)fdinfo_number(fd, "mnt_id:");
	return id < 0 ? id : mountinfo_of_id(id, ret_entry);
}

int mountinfo_of_id(int id, struct mount_entry *ret_entry)
{
	return find_last(id, NULL, ret_entry);
}

int mountinfo_of_mountpoint(const char *path, struct mount_entry *ret_entry)
{
	return find_last(-1, path, ret_entry);
}
