/* The text of a key file: one key to a line, as "latchfs-key-v1:SECRET:ID" in hex. No I/O. */
#pragma once

#include "support/keyring.h"

#define KEY_FAMILY "latchfs-key-v"

enum {
	KEY_SECRET_BYTES = 32,
	KEY_LINE_BYTES = 128,
	KEYFILE_MAX_KEYS = 16,
	KEYFILE_MAX_BYTES = 16 << 10,
};

struct shared_key {
	unsigned char secret[KEY_SECRET_BYTES];
	char id[KEY_ID_DIGITS + 1]; /* a public hash of the secret: it names the key, and shows up a typing error */
};

struct key_list {
	size_t count;
	struct shared_key keys[KEYFILE_MAX_KEYS];
};

/* Returns 0 with at least one key, or -EINVAL with a cause that never quotes the text. */
int keyfile_parse(const char *text, size_t length, struct key_list *ret_list, char error[ERROR_BYTES]);
/* The line ends in a newline. */
void keyfile_format(const unsigned char secret[KEY_SECRET_BYTES], char ret_line[KEY_LINE_BYTES]);
