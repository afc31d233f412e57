/* A TLS certificate and its key. Each connection holds the one that it began with, so a reload breaks none. */
#pragma once

#include "core/error.h"

#include <gnutls/gnutls.h>

struct certificate;

/* Returns 0, or -errno with one line in `error`. */
int certificate_load(const char *chain_file, const char *key_file, struct certificate **ret_certificate,
		     char error[ERROR_BYTES]);
/* Makes a session present it. Returns a new reference, or NULL if memory is short. */
struct certificate *certificate_attach(struct certificate *certificate, gnutls_session_t session);
void certificate_release(struct certificate *certificate);
