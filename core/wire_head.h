/* A message's head is what comes before its first counter: `serial` in a request, `clock` in a reply. It says who is
 * speaking to whom, so it seldom changes, and yet it is a third to a half of the usual message. jansson's time goes by
 * the byte. So the encoder and the decoder each remember the last head, and give jansson only what follows it.
 *
 * This changes no byte of a message, and no result.
 */
#pragma once

#include "core/message.h"

#define WIRE_AFTER_REQUEST_HEAD "serial"
#define WIRE_AFTER_REPLY_HEAD "clock"

enum { WIRE_HEAD_BYTES = 256 };

union wire_message {
	struct request request;
	struct reply reply;
};

/* Plain data, which starts as zero. */
struct wire_head {
	size_t length;		    /* 0 if none is remembered */
	char text[WIRE_HEAD_BYTES]; /* from the opening brace to the end of a member */
	uint64_t present;	    /* for the decoder: a bit for each field in the text */
	union wire_message fields;  /* their values. No pointer in it is followed */
};
