/* Messages as JSON. Decoding checks every type, range and limit, and ignores unknown fields. */
#pragma once

#include "core/message.h"
#include "core/wire_head.h"

#define WIRE_EXCHANGE_PATH "/v1/exchange"

enum { WIRE_ERROR_BYTES = 200 };

/* Each returns a string to free, or NULL if memory is short. */
char *wire_encode_request(const struct request *request, size_t *ret_length);
char *wire_encode_reply(const struct reply *reply, size_t *ret_length);

/* Return 0, -ENOMEM, or -EBADMSG with the cause in `error`. The result does not point into `text`.
 * A decoded op or event has every field that its kind needs: a valid key, a valid range, a mode. */
int wire_decode_request(const char *text, size_t length, struct request **ret_request, char error[WIRE_ERROR_BYTES]);
int wire_decode_reply(const char *text, size_t length, struct reply **ret_reply, char error[WIRE_ERROR_BYTES]);
/* Those two remember a head for each thread. This is for a thread that serves many senders, with a head for each. */
int wire_decode_request_after(struct wire_head *last, const char *text, size_t length, struct request **ret_request,
			      char error[WIRE_ERROR_BYTES]);

/* For decoded messages only. They accept NULL. */
void wire_free_request(struct request *request);
void wire_free_reply(struct reply *reply);

/* The session id that a proof stands for; never 0. Only the holder of the proof can act as that session. */
uint64_t wire_session_of(const uint8_t proof[PROOF_BYTES]);
