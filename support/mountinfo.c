#include "support/mountinfo.h"

#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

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
	copy_unescaped(ret_entry->mountpoint, sizeof ret_entry->mountpoint, fields[MOUNTPOINT]);
	copy_unescaped(ret_entry->type, sizeof ret_entry->type, type);
	copy_unescaped(ret_entry->source, sizeof ret_entry->source, source);
	snprintf(ret_entry->options, sizeof ret_entry->options, "%s,%s", fields[OPTIONS], line);
	return 0;
}

static int mount_id_of(int fd)
{
	static const char label[] = "mnt_id:";
	char line[128];
	snprintf(line, sizeof line, "/proc/self/fdinfo/%d", fd);
	FILE *file = fopen(line, "re");
	if (!file)
		return -errno;
	int id = -ENODATA;
	while (id < 0 && fgets(line, sizeof line, file))
		if (strncmp(line, label, strlen(label)) == 0)
			id = (int)strtol(line + strlen(label), NULL, 10);
	fclose(file);
	return id;
}

int mountinfo_of_fd(int fd, struct mount_entry *ret_entry)
{
	int id = mount_id_of(fd);
	if (id < 0)
		return id;
	FILE *file = fopen("/proc/self/mountinfo", "re");
	if (!file)
		return -errno;
	char *line = NULL;
	size_t size = 0;
	int r = -ENOENT;
	while (r < 0 && getline(&line, &size, file) > 0)
		if (mountinfo_parse(line, ret_entry) == 0 && ret_entry->id == id)
			r = 0;
	free(line);
	fclose(file);
	return r;
}
