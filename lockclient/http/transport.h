/* HTTP as a client: one kept-alive connection that posts JSON. Proxies and redirects are never followed. */
#pragma once

#include "core/error.h"
#include "lockclient/http/address.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct keyring;
struct transport;

/* The atomic fields may be set while transports use the config, though not back to NULL, and count from the next post.
 * What they pointed to before must outlive those transports too. */
struct transport_config {
	struct keyring *keys;		   /* signs requests and checks replies; NULL for neither */
	struct keyring *_Atomic late_keys; /* the same, for a config that began with none */
	const char *_Atomic ca_file;
	const char *certificate_file, *private_key_file; /* for a server that wants a client certificate */
	bool any_issuer; /* checks a certificate's name alone, for a caller that has other proof of who answers */
	size_t max_reply_bytes; /* 0: LIMIT_BODY_BYTES */
};

static inline struct keyring *transport_keys(const struct transport_config *config)
{
	return config->keys ? config->keys : config->late_keys;
}

struct transport_request {
	const char *address; /* HOST, HOST:PORT or a URL */
	const char *path;
	const char *body; /* NULL makes it a GET */
	size_t length;
	int64_t timeout_ms;
	const char *const *headers; /* extra ones, ending in NULL; or NULL */
};

struct transport_reply {
	long status;
	const char *body; /* ends in a NUL, and is good until the next post */
	size_t length;
	char error[ERROR_BYTES]; /* one line: the cause and, where there is one, the cure */
};

/* Call once, before any thread starts. Returns 0 or -errno. */
int transport_global_init(void);

/* `config` must outlive the transport. Returns NULL if memory is short. */
struct transport *transport_new(const struct transport_config *config);
void transport_free(struct transport *transport);

/* Blocks; one thread at a time, which is not acting for a user.
 * Returns 0 only for a whole reply with status 200, authentic if there are keys.
 * -EACCES: a key or certificate was missing or refused, on either side. -EPROTO: another status; `status` and `body`
 * are set. -ETIMEDOUT, -ECONNREFUSED (any failure to reach the server), -ECANCELED, -EMSGSIZE, -ENOMEM. */
int transport_post(struct transport *transport, const struct transport_request *request,
		   struct transport_reply *ret_reply);

/* After a post that worked: the wrong server has answered it. If its address was a name, that is looked up again. */
void transport_note_stranger(struct transport *transport);

/* From any thread: ends the post in flight at once, and every later one, with -ECANCELED. */
void transport_abort(struct transport *transport);
