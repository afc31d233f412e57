/* Quotes are removed twice: from the assignment, and then from each word of its value. Neither step makes the text
 * longer, so both work in place. */
#include "support/defaults.h"

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <string.h>
#include <unistd.h>

#define VARIABLE "LATCHD_OPTIONS"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define BLANKS " \t"
#define LINE_ENDS "\r\n"

struct cursor {
	char *in, *out;
};

static bool is_one_of(char character, const char *set)
{
	return character && strchr(set, character);
}

static int read_text(const char *path, char text[DEFAULTS_MAX_BYTES + 1])
{
	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
	if (fd < 0)
		return -errno;
	size_t length = 0;
	ssize_t got;
	while ((got = read(fd, text + length, DEFAULTS_MAX_BYTES + 1 - length)) > 0)
		length += got;
	int r = got < 0 ? -errno : 0;
	close(fd);
	if (r < 0)
		return r;
	if (length > DEFAULTS_MAX_BYTES)
		return -EFBIG;
	text[length] = '\0';
	return memchr(text, '\0', length) ? -EILSEQ : 0;
}

/* Starts on the opening quote, and stops after the closing one. */
static void copy_quoted(struct cursor *at)
{
	char quote = *at->in++;
	while (*at->in && *at->in != quote) {
		bool is_escape = quote == '"' && at->in[0] == '\\';
		if (is_escape && at->in[1] == '\n') {
			at->in += 2;
			continue;
		}
		if (is_escape && is_one_of(at->in[1], "\"\\`$"))
			at->in++;
		*at->out++ = *at->in++;
	}
	if (*at->in)
		at->in++;
}

/* Copies up to the end of the line. Quotes are plain characters here. */
static void copy_unquoted(struct cursor *at)
{
	while (*at->in && !is_one_of(*at->in, LINE_ENDS)) {
		if (at->in[0] == '\\' && is_one_of(at->in[1], LINE_ENDS)) {
			at->in += 2;
			continue;
		}
		if (at->in[0] == '\\' && at->in[1])
			at->in++;
		*at->out++ = *at->in++;
	}
}

/* Makes the value that starts at `value` a string, and returns the next line. */
static char *take_value(char *value)
{
	struct cursor at = { value, value };
	at.in += strspn(at.in, BLANKS);
	while (is_one_of(*at.in, "'\"")) {
		copy_quoted(&at);
		at.in += strspn(at.in, BLANKS);
	}
	copy_unquoted(&at);
	char *next = *at.in ? at.in + 1 : at.in;
	*at.out = '\0';
	return next;
}

static bool name_is(const char *name, size_t length, const char *wanted)
{
	return length == strlen(wanted) && memcmp(name, wanted, length) == 0;
}

/* The last assignment counts. Returns NULL if there is none; `*ret_obstacle` then says what has spoilt one, if any. */
static char *find_value(char *text, const char **ret_obstacle)
{
	char *found = NULL;
	*ret_obstacle = NULL;
	while (*(text += strspn(text, BLANKS LINE_ENDS))) {
		char *end = text + strcspn(text, "=" LINE_ENDS);
		if (is_one_of(*text, "#;") || *end != '=') {
			text += strcspn(text, LINE_ENDS);
			continue;
		}
		size_t name_length = end - text;
		while (name_length > 0 && is_one_of(text[name_length - 1], BLANKS))
			name_length--;
		if (name_is(text, name_length, VARIABLE))
			found = end + 1;
		else if (name_is(text, name_length, BYTE_ORDER_MARK VARIABLE))
			*ret_obstacle = "a byte order mark";
		else if (name_is(text, name_length, "export " VARIABLE))
			*ret_obstacle = "the word export";
		text = take_value(end + 1);
	}
	return found;
}

/* Makes the word that starts at `word` a string, and returns what follows it. */
static char *take_word(char *word)
{
	struct cursor at = { word, word };
	char quote = '\0';
	for (; *at.in && (quote || !is_one_of(*at.in, BLANKS LINE_ENDS)); at.in++) {
		if (at.in[0] == '\\' && at.in[1])
			*at.out++ = *++at.in;
		else if (*at.in == quote)
			quote = '\0';
		else if (!quote && is_one_of(*at.in, "'\""))
			quote = *at.in;
		else
			*at.out++ = *at.in;
	}
	char *next = *at.in ? at.in + 1 : at.in;
	*at.out = '\0';
	return next;
}

int defaults_read(const char *path, struct defaults *ret_defaults, char error[ERROR_BYTES])
{
	static char program[] = "latchd";
	ret_defaults->count = 1;
	ret_defaults->words[0] = program;
	ret_defaults->words[1] = NULL;
	int r = read_text(path, ret_defaults->text);
	if (r == -EILSEQ)
		return explain(error, r, "%s is not UTF-8 text", path);
	if (r < 0)
		return explain(error, r, "cannot read %s: %s", path, strerror(-r));

	const char *obstacle;
	char *rest = find_value(ret_defaults->text, &obstacle);
	if (!rest && obstacle)
		return explain(error, -EBADMSG,
			       "systemd ignores " VARIABLE " in %s, as %s comes before it; remove that", path,
			       obstacle);
	int count = 1;
	while (rest && *(rest += strspn(rest, BLANKS LINE_ENDS))) {
		if (count == DEFAULTS_MAX_WORDS)
			return explain(error, -E2BIG, VARIABLE " in %s has too many words", path);
		ret_defaults->words[count++] = rest;
		rest = take_word(rest);
	}
	ret_defaults->words[count] = NULL;
	ret_defaults->count = count;
	return 0;
}
