/* Shared keys: key files, and the authentication of requests and replies. Callable from any thread. */
#pragma once

#include "core/error.h"

#include <stdbool.h>
#include <stddef.h>

/* The HTTP header that carries a request's or a reply's seal. */
#define SEAL_HEADER "Latchfs-Seal"

enum { SEAL_BYTES = 256, KEY_ID_DIGITS = 8 };

struct keyring;

/* Each returns 0, or -errno with one line in `error` that never shows a key. */
int keyring_open(const char *path, struct keyring **ret_keys, char error[ERROR_BYTES]);
int keyring_reload(struct keyring *keys, char error[ERROR_BYTES]); /* keeps the old keys on failure */
int keyring_generate(const char *path, char error[ERROR_BYTES]);   /* mode 0600; never overwrites */
void keyring_free(struct keyring *keys);

/* Takes over the file and the keys of `successor`, which nobody else may be using, and frees it. */
void keyring_replace(struct keyring *keys, struct keyring *successor);
/* The public id of the key that seal_request uses. */
void keyring_signing_id(struct keyring *keys, char ret_id[KEY_ID_DIGITS + 1]);

/* A key file that root owns may be readable by a group that the process had at its first call of this or of
 * keyring_open. So call this before dropping groups. */
void keyring_note_groups(void);

/* What one request and its reply share: the key, and what binds the reply to the request. Plain data. */
struct seal_context {
	unsigned char key[32];
	unsigned char binding[32];
};

/* Client. Signs with the first key of the file. */
void seal_request(struct keyring *keys, const char *path, const char *body, size_t length,
		  struct seal_context *ret_context, char ret_seal[SEAL_BYTES]);
bool seal_check_reply(const struct seal_context *context, unsigned status, const char *body, size_t length,
		      const char *seal);

/* Server. Accepts any key of the file. `seal` may be NULL, which fails. */
bool seal_check_request(struct keyring *keys, const char *path, const char *body, size_t length, const char *seal,
			struct seal_context *ret_context);
void seal_reply(const struct seal_context *context, unsigned status, const char *body, size_t length,
		char ret_seal[SEAL_BYTES]);
