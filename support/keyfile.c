#include "support/keyfile.h"

#include <errno.h>
#include <sodium.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#define PREFIX KEY_FAMILY "1:"
#define BOM "\xef\xbb\xbf"

enum {
	SECRET_AT = sizeof PREFIX - 1,
	SECRET_DIGITS = 2 * KEY_SECRET_BYTES,
	ID_AT = SECRET_AT + SECRET_DIGITS + 1,
	LINE_LENGTH = ID_AT + KEY_ID_DIGITS,
};

static void derive_id(const unsigned char secret[KEY_SECRET_BYTES], char ret_id[KEY_ID_DIGITS + 1])
{
	unsigned char digest[crypto_generichash_BYTES];
	crypto_generichash(digest, sizeof digest, (const unsigned char *)"id", 2, secret, KEY_SECRET_BYTES);
	sodium_bin2hex(ret_id, KEY_ID_DIGITS + 1, digest, KEY_ID_DIGITS / 2);
}

void keyfile_format(const unsigned char secret[KEY_SECRET_BYTES], char ret_line[KEY_LINE_BYTES])
{
	char digits[SECRET_DIGITS + 1], id[KEY_ID_DIGITS + 1];
	derive_id(secret, id);
	sodium_bin2hex(digits, sizeof digits, secret, KEY_SECRET_BYTES);
	snprintf(ret_line, KEY_LINE_BYTES, PREFIX "%s:%s\n", digits, id);
	sodium_memzero(digits, sizeof digits);
}

static bool starts_with(const char *text, size_t length, const char *start)
{
	return length >= strlen(start) && memcmp(text, start, strlen(start)) == 0;
}

/* Returns what is wrong with the line, or NULL. */
static const char *parse_key(const char *line, size_t length, struct shared_key *ret_key)
{
	if (memcmp(line, PREFIX, length < SECRET_AT ? length : SECRET_AT) != 0)
		return starts_with(line, length, KEY_FAMILY) ? "is a key in a newer format: upgrade latchfs"
							     : "is not a key: make one with \"latchctl keygen\"";
	if (length < LINE_LENGTH)
		return "is a truncated key: copy the whole line again";
	if (length > LINE_LENGTH)
		return "has text after the key: put each key or comment on a line of its own";
	if (line[ID_AT - 1] == ':' &&
	    sodium_hex2bin(ret_key->secret, KEY_SECRET_BYTES, line + SECRET_AT, SECRET_DIGITS, NULL, NULL, NULL) == 0) {
		derive_id(ret_key->secret, ret_key->id);
		if (strncasecmp(ret_key->id, line + ID_AT, KEY_ID_DIGITS) == 0)
			return NULL;
	}
	return "is a damaged key (its checksum is wrong): copy the line again";
}

static bool is_blank(char character)
{
	return character == ' ' || character == '\t' || character == '\r';
}

static const char *parse_line(const char *line, size_t length, struct key_list *list)
{
	/* On any line, since rotation joins files with cat. */
	if (starts_with(line, length, BOM)) {
		line += strlen(BOM);
		length -= strlen(BOM);
	}
	for (; length && is_blank(*line); length--)
		line++;
	while (length && is_blank(line[length - 1]))
		length--;
	if (!length || *line == '#')
		return NULL;
	if (starts_with(line, length, "\xff\xfe") || starts_with(line, length, "\xfe\xff"))
		return "is in UTF-16: save the file as UTF-8";
	if (list->count == KEYFILE_MAX_KEYS)
		return "is past the limit of 16 keys: remove the retired ones";
	return parse_key(line, length, &list->keys[list->count++]);
}

int keyfile_parse(const char *text, size_t length, struct key_list *ret_list, char error[ERROR_BYTES])
{
	ret_list->count = 0;
	for (size_t at = 0, number = 1; at < length; number++) {
		const char *newline = memchr(text + at, '\n', length - at);
		size_t line_length = newline ? (size_t)(newline - text) - at : length - at;
		const char *fault = parse_line(text + at, line_length, ret_list);
		if (fault)
			return explain(error, -EINVAL, "line %zu %s", number, fault);
		at += line_length + 1;
	}
	if (ret_list->count)
		return 0;
	return explain(error, -EINVAL, "it is empty or truncated, and holds no key: make one with \"latchctl keygen\"");
}
