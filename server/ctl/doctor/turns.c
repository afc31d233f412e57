#include "server/ctl/doctor/turns.h"

#include "server/ctl/doctor/scratch.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { LINE_BYTES = 64 };

/* Each text is as long as the one that its reader last saw, or longer: both are cases that caches miss. */
static const char *text_of(int round, char text[LINE_BYTES])
{
	snprintf(text, LINE_BYTES, "round %d%s", round, round < ROUNDS / 2 ? "" : ", which is longer");
	return text;
}

static int overwrite(int fd, int round)
{
	char text[LINE_BYTES];
	size_t length = strlen(text_of(round, text));
	ssize_t written = pwrite(fd, text, length, 0);
	return written < 0 ? -errno : (size_t)written < length ? -ENOSPC : 0;
}

int data_turn(const struct side *side, int round)
{
	char text[LINE_BYTES];
	const int files[] = { side->locked, side->other };
	int r = 0;
	for (size_t i = 0; r == 0 && i < sizeof files / sizeof *files; i++) {
		r = scratch_expect_open(files[i], round ? text_of(round - 1, text) : "");
		if (r == 0)
			r = overwrite(files[i], round);
	}
	return r;
}

static int expect_name(int directory, int round, bool present)
{
	char name[LINE_BYTES];
	struct stat status;
	bool found = fstatat(directory, text_of(round, name), &status, 0) == 0;
	if (!found && errno != ENOENT)
		return -errno;
	int listed = scratch_lists(directory, name);
	return listed < 0 ? listed : found == present && listed == present ? 0 : WRONG;
}

static int expect_names(int directory, int round)
{
	char text[LINE_BYTES];
	int r = expect_name(directory, round, true);
	if (r == 0 && round > 0)
		r = expect_name(directory, round - 1, false);
	return r < 0 ? r : scratch_expect(directory, "replaced", text_of(round, text));
}

int names_turn(const struct side *side, int round)
{
	char text[LINE_BYTES];
	int r = round ? expect_names(side->directory, round - 1) : 0;
	if (r == 0 && round && unlinkat(side->directory, text_of(round - 1, text), 0) < 0)
		r = -errno;
	if (r == 0)
		r = scratch_write(side->directory, text_of(round, text), O_EXCL, "");
	if (r == 0)
		r = scratch_replace(side->directory, "replaced", text);
	/* These fill this side's caches with what the other is about to change. */
	if (r == 0)
		r = expect_names(side->directory, round);
	return r < 0 ? r : expect_name(side->directory, round + 1, false);
}

static int append(int fd, const char *text)
{
	ssize_t written = write(fd, text, strlen(text));
	if (written < 0)
		return -errno;
	return (size_t)written < strlen(text) ? -ENOSPC : 0;
}

/* Each side leaves the long text once, and finds the short one in its next turn. */
static const char *log_after(int round)
{
	return round % 3 == 0 ? "a log that has grown long" : "short";
}

/* The append comes first, as a read could bring the size up to date. */
static int expect_append_at_end(int fd, const char *before)
{
	char text[LINE_BYTES];
	snprintf(text, sizeof text, "%s.", before);
	int r = append(fd, ".");
	if (r < 0)
		return r;
	return scratch_expect_open(fd, text);
}

int shrink_turn(const struct side *side, int round)
{
	int r = expect_append_at_end(side->log, round ? log_after(round - 1) : "");
	if (r < 0)
		return r;
	if (ftruncate(side->log, 0) < 0)
		return -errno;
	return append(side->log, log_after(round));
}

static const char *count_of(int round, char text[LINE_BYTES])
{
	snprintf(text, LINE_BYTES, "%d", round);
	return text;
}

int replace_turn(const struct side *side, int round)
{
	char text[LINE_BYTES];
	int r = round ? scratch_expect(side->directory, "counter", count_of(round - 1, text)) : 0;
	if (r < 0)
		return r;
	r = scratch_replace(side->directory, "counter", count_of(round, text));
	if (r < 0)
		return r;
	return scratch_expect(side->directory, "counter", text);
}
