/* One request and its reply, over a transport. */
#pragma once

#include "core/message.h"
#include "lockclient/http/transport.h"

/* Makes a session's secret, and the id that it stands for. */
void exchange_new_identity(void *context, uint64_t *ret_session, uint8_t ret_proof[PROOF_BYTES]);

/* `body` is an encoded request, or NULL if memory was short. Returns 0 with a reply for wire_free_reply, or -errno
 * as transport_post does, with one line in `error`. */
int exchange_post(struct transport *transport, const char *address, const char *body, size_t length, int64_t timeout_ms,
		  struct reply **ret_reply, char error[ERROR_BYTES]);
