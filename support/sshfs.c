#include "support/sshfs.h"

#include <argz.h>
#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

struct command_line {
	char words[2 * MOUNT_OPTIONS_BYTES]; /* each ends in a NUL */
	size_t length;
};

static const char *next_word(const struct command_line *command, const char *word)
{
	return argz_next(command->words, command->length, word);
}

static bool read_sshfs_command(const char *path, struct command_line *command)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return false;
	ssize_t length = read(fd, command->words, sizeof command->words);
	close(fd);
	command->length = length > 0 ? (size_t)length : 0;
	return length > 0 && command->words[length - 1] == '\0' && strstr(basename(command->words), "sshfs");
}

/* The directory that a relative name started from is no longer known, so it is matched as a suffix. */
static bool names_mountpoint(const char *word, const char *mountpoint)
{
	if (strncmp(word, "./", 2) == 0)
		word += 2;
	size_t length = strlen(word), whole = strlen(mountpoint);
	while (length > 1 && word[length - 1] == '/')
		length--;
	if (length == 0 || length > whole || strncmp(mountpoint + whole - length, word, length) != 0)
		return false;
	return length == whole || (word[0] != '/' && mountpoint[whole - length - 1] == '/');
}

static bool serves(const struct command_line *command, const struct mount_entry *mount)
{
	bool source = false, mountpoint = false;
	for (const char *word = command->words; (word = next_word(command, word));) {
		source |= strcmp(word, mount->source) == 0;
		mountpoint |= names_mountpoint(word, mount->mountpoint);
	}
	return source && mountpoint;
}

static void add_options(const struct command_line *command, struct mount_entry *mount)
{
	for (const char *word = command->words; word; word = word ? next_word(command, word) : NULL) {
		if (strncmp(word, "-o", 2) != 0)
			continue;
		word = word[2] ? word + 2 : next_word(command, word);
		size_t used = strlen(mount->options);
		if (word)
			snprintf(mount->options + used, sizeof mount->options - used, ",%s", word);
	}
}

bool sshfs_add_options(struct mount_entry *mount)
{
	glob_t paths = { 0 };
	struct command_line command, found;
	unsigned matches = 0;
	int r = glob("/proc/[0-9]*/cmdline", GLOB_NOSORT, NULL, &paths);
	for (size_t i = 0; r == 0 && i < paths.gl_pathc; i++) {
		if (read_sshfs_command(paths.gl_pathv[i], &command) && serves(&command, mount)) {
			found = command;
			matches++;
		}
	}
	globfree(&paths);
	if (matches == 1)
		add_options(&found, mount);
	return matches == 1;
}
